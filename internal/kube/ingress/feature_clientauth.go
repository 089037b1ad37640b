package ingress

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

var clientAuthOptions = []string{
	"auth-tls-error-page", "auth-tls-match-cn", "auth-tls-pass-certificate-to-upstream", "auth-tls-verify-client", "auth-tls-verify-depth",
}

var clientAuthFeature = feature{
	annotations: append([]string{"auth-tls-secret"}, clientAuthOptions...),
	settings:    []string{crossNamespaceSetting},
	read:        readClientAuth,
}

// clientAuth is what an Ingress's auth-tls annotations ask for.
type clientAuth struct {
	// secret is zero if the Ingress relies on another Ingress for the same host to name the Secret.
	secret key
	// filter holds the filter's settings, except for the CAs, which come from the Secret.
	filter l7.ClientCertificate
	// invalid is set if an annotation has a value that lbd cannot use.
	invalid bool
}

// required reports whether a client with no certificate is refused.
func (c *clientAuth) required() bool {
	return c.filter.Mode == l7.RequireCertificate || c.filter.Subject != nil
}

var certificateModes = map[string]l7.CertificateMode{
	"": l7.RequireCertificate, "on": l7.RequireCertificate, "optional": l7.OptionalCertificate, "optional_no_ca": l7.OptionalNoCA,
}

// readClientAuth returns a [routeChange] even for an Ingress with no auth-tls annotations, since another Ingress may
// require client certificates for the whole host.
func readClientAuth(in *parsedIngress, a annotations) routeChange {
	verify, named, matches := a["auth-tls-verify-client"], a["auth-tls-secret"] != "", a["auth-tls-match-cn"] != ""
	switch {
	case verify == "off" && !matches:
	case !named && !matches && (verify == "" || strings.HasPrefix(verify, "optional")):
		in.warnUnused(a, clientAuthOptions, "auth-tls-secret")
	default:
		in.clientAuth = in.parseClientAuth(a)
		if named {
			in.hostWide = append(in.hostWide, hostClientAuth)
		}
	}
	return guardByCertificate
}

func (in *parsedIngress) parseClientAuth(a annotations) *clientAuth {
	c := &clientAuth{filter: l7.ClientCertificate{MaxIntermediates: in.verifyDepth(a, "auth-tls-verify-depth")}}
	refuse := func(name, fault, fix string) {
		in.refuseValue(a, name, fault, fix)
		c.invalid = true
	}
	if reference := a["auth-tls-secret"]; reference != "" {
		var f *fault
		if c.secret, f = parseObjectName(reference, in.ref.Namespace, in.settings().is(crossNamespaceSetting, true)); f != nil {
			refuse("auth-tls-secret", f.cause, f.fix)
		}
	}
	var ok bool
	switch c.filter.Mode, ok = certificateModes[a["auth-tls-verify-client"]]; {
	case a["auth-tls-verify-client"] == "off":
		refuse("auth-tls-match-cn", "can match no client while auth-tls-verify-client is off", "remove one of them")
	case !ok:
		c.filter.Mode = l7.RequireCertificate
		in.ignoreValue(a, "auth-tls-verify-client", "is none of on, off, optional and optional_no_ca", "it counts as on", "write one of those")
	}
	if pattern := a["auth-tls-match-cn"]; pattern != "" {
		var err error
		if c.filter.Subject, err = regexp.Compile(pattern); err != nil {
			refuse("auth-tls-match-cn", "is not a regular expression", "use RE2's syntax, as in CN=(alice|bob)")
		}
	}
	c.filter.ForwardCertificate = in.switchOf(a, "auth-tls-pass-certificate-to-upstream", false)
	// nginx serves an error page that is a path, or a named location such as "@error", from the same host. lbd can only
	// redirect to the page, and the certificate check would refuse the client again there, so such a page is ignored.
	if page := a["auth-tls-error-page"]; strings.IndexAny(page, "/@") == 0 || !httpguts.ValidHeaderFieldValue(page) {
		in.ignoreValue(a, "auth-tls-error-page", "is not a URL", "refused clients get lbd's own 400", "write the URL of a page on another host")
	} else {
		c.filter.ErrorPage = page
	}
	return c
}

// verifyDepth returns how many CAs an annotation allows between a certificate and its root.
func (in *parsedIngress) verifyDepth(a annotations, name string) int {
	depth, ok := a.integer(name, 1)
	if !ok || depth < 0 {
		in.ignoreValue(a, name, "is not a count", "it counts as 1", "write one, such as 2")
	}
	return max(depth, 1)
}

// guardByCertificate adds the client certificate filter that applies to the route's whole host. ACME challenges are
// exempt, since the host's certificate could otherwise not be renewed.
func guardByCertificate(r *routeBuilder) {
	own, holder := r.main.clientAuth, r.table.hostSettings[hostClientAuth][r.Host]
	switch {
	case own == nil && holder == nil, r.rule.isChallenge():
	case r.main.class.SharesWithL4:
		r.refuseBesideL4()
	case holder == nil && own.secret == key{}:
		r.failClosed(model.InvalidAnnotation, annotationPrefix+"auth-tls-secret is missing",
			"no Ingress of its host has "+annotationPrefix+"auth-tls-secret to verify clients with", "add it, or remove the other auth-tls annotations")
	case holder == nil:
		r.failClosed(model.Conflict, "another namespace decides whether its host asks for client certificates",
			"an older Ingress in another namespace has "+cmp.Or(r.Host, "a rule with no host")+", and asks for no client certificate", "use a host of its own")
	default:
		// holder is the oldest Ingress that sets auth-tls-secret for the host. If this route's Ingress asks for a
		// different check, nginx would silently ignore it, and admit clients that it is meant to refuse. lbd applies
		// both checks.
		if own != nil && own.required() && !reflect.DeepEqual(own, holder.clientAuth) {
			r.table.problems.Add(r.main.ref, model.Conflict,
				fmt.Sprintf("the older Ingress %s has other auth-tls annotations for the host, so clients must satisfy both", holder.ref), "make them the same")
			r.addCertificateGuard(own, cmp.Or(own.secret, holder.clientAuth.secret))
		}
		if holder.clientAuth.invalid {
			r.failClosed(model.Conflict, "another one guards its host with auth-tls annotations that lbd cannot use",
				fmt.Sprintf("the Ingress %s guards the whole host, and has an invalid auth-tls annotation", holder.ref), "see its Events")
			return
		}
		r.addCertificateGuard(holder.clientAuth, holder.clientAuth.secret)
	}
}

func (r *routeBuilder) addCertificateGuard(c *clientAuth, name key) {
	filter, secret := c.filter, r.secret(name)
	var f *fault
	if filter.CAs, f = fromSecret(&r.table.tls.secrets.clientCAs, name, secret, parseClientCAs); f != nil {
		r.failClosedOn(model.KindSecret, "the Secret in "+annotationPrefix+"auth-tls-secret cannot be used",
			fmt.Sprintf("the Secret %s, which verifies the host's clients, %s", name, f.cause), f.fix)
		return
	}
	r.add(filter)
}

func parseClientCAs(secret *corev1.Secret) (*l7.ClientCAs, *fault) {
	if secret == nil || len(secret.Data[resource.CAKey]) == 0 {
		return nil, &fault{"does not exist, lacks ca.crt, or may not be read by lbd", "create it, or correct the name or the roles"}
	}
	cas, err := l7.ParseClientCAs(secret.Data[resource.CAKey], secret.Data[resource.CRLKey])
	if err != nil {
		return nil, &fault{fmt.Sprintf("cannot be used (%v)", err), "put the CAs in ca.crt and any revocation lists in ca.crl, as PEM"}
	}
	return cas, nil
}

// claimRestOfGuardedHosts adds a catch-all rule to each host that asks for client certificates. Requests for the host's unmatched paths
// would otherwise reach the rules of a wildcard host, or the rules with no host, and bypass the guard.
func (t *tableBuilder) claimRestOfGuardedHosts() {
	for host, holder := range t.hostSettings[hostClientAuth] {
		if host != "" && t.winners[match{host, "/", segmentPrefix}] == nil {
			t.addRule(holder, rule{match: match{host: host, kind: defaultBackend}, isRest: true})
		}
	}
}

// fillRest fills in the catch-all route that [tableBuilder.claimRestOfGuardedHosts] adds for a host's unmatched paths.
// The route checks the client's certificate, and then answers 404.
func (t *tableBuilder) fillRest(r *model.Route, won *winner) {
	b := routeBuilder{Route: r, winner: won, table: t}
	if guardByCertificate(&b); b.refusal != "" {
		refuseAsGuard(r, b.refusal)
		return
	}
	b.add(l7.FixedResponse{Status: http.StatusNotFound, Body: "lbd: no route matches the request\n"})
}
