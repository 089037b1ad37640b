package apiserver

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// authResult is whom a server takes a caller for: a user's name, or one of the constants below.
type authResult string

const (
	unauthorized authResult = "(401)"
	// anonymous callers may not ask who they are, and some servers refuse them.
	anonymous authResult = "(anonymous)"
	forbidden authResult = "(403)"
)

// apiCaller is a kind of client.
type apiCaller struct {
	name string
	controlplane.Credentials
	header http.Header
	want   authResult
	// kubectl holds the flags, perhaps none, that make kubectl this caller. It is
	// nil for those that kubectl does not try.
	kubectl []string
}

var (
	jane = pki.Subject{Name: "jane", Groups: []string{"developers", "testers"}}
	root = pki.Subject{Name: "root", Groups: []string{"system:masters"}}

	// uidAttribute is where a certificate's subject holds the user's UID.
	uidAttribute = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}
)

func (f *frontProxyRig) callers(t *testing.T) []apiCaller {
	t.Helper()
	type credentials = controlplane.Credentials
	type subject = pki.Subject
	const token = controlplane.UserToken

	foreignCA, err := pki.NewAuthority(t.TempDir(), f.CA.TLS.Leaf.Subject.CommonName)
	rig.Check(t, err)
	intermediate, err := f.CA.Intermediate(subject{Name: "intermediate"})
	rig.Check(t, err)
	signed := func(s subject) credentials { return credentials{Certificate: rig.Issue(t, f.CA, s)} }
	unusual := func(template x509.Certificate) credentials {
		certificate, err := f.CA.Issue(template)
		rig.Check(t, err)
		return credentials{Certificate: certificate}
	}
	with := func(c credentials, token string) credentials {
		c.Token = token
		return c
	}

	good, admin, nameless := signed(jane), signed(root), signed(subject{Groups: root.Groups})
	expired := signed(subject{Name: root.Name, Groups: root.Groups, NotAfter: time.Now().Add(-time.Hour)})
	foreign, frontProxy := credentials{Certificate: rig.Issue(t, foreignCA, root)}, credentials{Certificate: f.FrontProxy}
	chained := rig.Issue(t, intermediate, jane)
	unchained := *chained
	unchained.TLS.Certificate = chained.TLS.Certificate[:1]
	var manyGroups []string
	for i := range 1000 {
		manyGroups = append(manyGroups, fmt.Sprint("group-", i))
	}
	janesName := pkix.Name{CommonName: jane.Name}
	withUID := pkix.Name{CommonName: jane.Name, ExtraNames: []pkix.AttributeTypeAndValue{{Type: uidAttribute, Value: "1234"}}}

	asBob := http.Header{
		"Impersonate-User": {"bob"}, "Impersonate-Group": {"one", "two"}, "Impersonate-Uid": {"42"},
		"Impersonate-Extra-Example.com%2fscope": {"read", "write"},
	}
	plain, bobFlags := []string{}, []string{"--as=bob", "--as-group=one", "--as-group=two", "--as-uid=42"}

	return []apiCaller{
		{"a certificate with two groups", good, nil, "jane", plain},
		{"an admin's certificate", admin, nil, "root", nil},
		{"no groups", signed(subject{Name: "jane"}), nil, "jane", nil},
		{"1000 groups", signed(subject{Name: "jane", Groups: manyGroups}), nil, "jane", nil},
		{"odd names", signed(subject{Name: "Zoë O'Neil, 100%", Groups: []string{"a, b", "開発", "%2f"}}), nil, "Zoë O'Neil, 100%", nil},
		{"repeated groups", signed(subject{Name: "jane", Groups: []string{"system:authenticated", "a", "a"}}), nil, "jane", nil},
		{"a node", signed(subject{Name: "system:node:worker", Groups: []string{"system:nodes"}}), nil, "system:node:worker", nil},
		{"a UID", unusual(x509.Certificate{Subject: withUID}), nil, "jane", nil},
		{"an intermediate authority", credentials{Certificate: chained}, nil, "jane", nil},

		{"a token", credentials{Token: token}, nil, "tom", plain},
		{"a service account", credentials{Token: accountToken(t, f.Cluster, "robot")}, nil, "system:serviceaccount:default:robot", nil},
		{"a bad token", credentials{Token: "wrong"}, nil, unauthorized, nil},
		// Without a password, which the server ignores, kubectl would ask for one.
		{"nothing", credentials{}, nil, anonymous, []string{"--username=nobody", "--password=none"}},

		{"an expired certificate", expired, nil, unauthorized, plain},
		{"a foreign certificate", foreign, nil, unauthorized, plain},
		{"a certificate for tomorrow", unusual(x509.Certificate{Subject: janesName, NotBefore: time.Now().Add(time.Hour)}), nil, unauthorized, nil},
		{"a server's certificate", unusual(x509.Certificate{Subject: janesName, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}), nil, unauthorized, nil},
		{"a missing intermediate", credentials{Certificate: &unchained}, nil, unauthorized, nil},
		{"no common name", nameless, nil, unauthorized, nil},
		{"the front proxy's certificate", frontProxy, nil, unauthorized, nil},

		{"a certificate and a token", with(good, kuberig.APIToken), nil, "jane", nil},
		{"a certificate and a bad token", with(good, "wrong"), nil, "jane", nil},
		{"an expired certificate and a token", with(expired, token), nil, "tom", nil},
		{"a foreign certificate and a token", with(foreign, token), nil, "tom", nil},
		{"a foreign certificate and a bad token", with(foreign, "wrong"), nil, unauthorized, nil},
		{"a foreign certificate and a password", foreign, http.Header{"Authorization": {"Basic YTpi"}}, unauthorized, nil},
		{"a foreign certificate and an empty token", foreign, http.Header{"Authorization": {"Bearer"}}, unauthorized, nil},
		{"no common name and a token", with(nameless, token), nil, "tom", nil},
		{"the front proxy's certificate and a token", with(frontProxy, token), nil, "tom", nil},

		{"impersonation by certificate", admin, asBob, "bob", bobFlags},
		{"impersonation by token", kuberig.AsAdmin, asBob, "bob", nil},
		{"impersonation without the right", good, asBob, forbidden, bobFlags},
		{"impersonation by nobody", credentials{}, asBob, anonymous, nil},
	}
}

// withoutAnonymous returns the callers with the results that --anonymous-auth=false gives them.
func withoutAnonymous(callers []apiCaller) []apiCaller {
	callers = slices.Clone(callers)
	for i, c := range callers {
		if c.want == anonymous {
			callers[i].want = unauthorized
		}
	}
	return callers
}

// accountToken creates a service account, and returns its token.
func accountToken(t *testing.T, c *kuberig.Cluster, name string) string {
	t.Helper()
	api, err := core.NewForConfig(c.Servers[0].AdminConfig())
	rig.Check(t, err)
	accounts := api.ServiceAccounts(metav1.NamespaceDefault)
	// A server that is ready may not have made the namespace yet.
	eventually.Succeeds(t, rig.Patience, func() error {
		_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		return err
	})
	request, err := accounts.CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	rig.Check(t, err)
	return request.Status.Token
}
