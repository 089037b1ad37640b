package ingress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

var basicAuthOptions = []string{"auth-realm", "auth-secret", "auth-secret-type"}

// basicAuth is an Ingress's basic auth.
type basicAuth struct {
	realm  string
	secret key
	// isMap means that each key of the Secret is a user. Otherwise its key "auth" is an htpasswd file.
	isMap bool
	// source is the version of the Secret that was last parsed.
	source *corev1.Secret
	// users and err are the result of parsing source.
	users *l7.Users
	err   error
}

// readBasicAuth returns nil if the Ingress does not ask for basic auth.
func readBasicAuth(in *parsedIngress, a annotations) authGuard {
	switch a["auth-type"] {
	case "":
		in.warnUnused(a, basicAuthOptions, "auth-type")
		return nil
	case "basic":
	case "digest":
		in.refuseValue(a, "auth-type", "is not implemented", "use basic over TLS, with a Secret from htpasswd, or use auth-url")
		return nil
	default:
		in.refuseValue(a, "auth-type", "is no kind of authentication", "write basic")
		return nil
	}
	format := cmp.Or(a["auth-secret-type"], "auth-file")
	b := &basicAuth{realm: a["auth-realm"], secret: in.objectName(a, "auth-secret"), isMap: format == "auth-map"}
	if !b.isMap && format != "auth-file" {
		in.refuseValue(a, "auth-secret-type", "is neither auth-file nor auth-map", "write one of those")
	}
	if !httpguts.ValidHeaderFieldValue(b.realm) {
		in.refuseValue(a, "auth-realm", "has a line break or a control character", "remove it")
	}
	return b.guard
}

func (b *basicAuth) guard(r *routeBuilder) l7.Filter {
	const public = "its users cannot be read"
	secret := r.secret(b.secret)
	if secret == nil {
		r.failClosedOn(model.KindSecret, public, fmt.Sprintf("the Secret %s of auth-secret does not exist, or may not be read by lbd", b.secret),
			"create it, or correct the name or the roles")
		return nil
	}
	file, hasFile := secret.Data["auth"]
	if !hasFile && !b.isMap {
		r.failClosedOn(model.KindSecret, public, fmt.Sprintf("the Secret %s has no key named auth", b.secret),
			"put the htpasswd file under that key, or set auth-secret-type to auth-map")
		return nil
	}
	if secret != b.source {
		if b.isMap {
			file = nil
			for _, user := range slices.Sorted(maps.Keys(secret.Data)) {
				file = fmt.Appendf(file, "%s:%s\n", user, secret.Data[user])
			}
		}
		b.source = secret
		b.users, b.err = l7.ParseUsers(file)
	}
	if b.err != nil {
		r.table.problems.AddAbout(model.KindSecret, r.main.ref, model.InvalidAnnotation, fmt.Sprintf("not everyone can sign in with the Secret %s: %v", b.secret, b.err),
			"write each user's hash with htpasswd -B")
	}
	return l7.BasicAuth{Realm: b.realm, Users: b.users}
}
