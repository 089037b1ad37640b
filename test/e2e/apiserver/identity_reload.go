package apiserver

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
)

// testReloads changes whom lbd trusts, and as whom it calls, while clients stay
// connected. It leaves lbd with credentials that work.
func (f *frontProxyRig) testReloads(t *testing.T) {
	otherCA, err := pki.NewAuthority(t.TempDir(), "other-ca")
	rig.Check(t, err)
	connect := func(name string, as controlplane.Credentials) apiClient {
		return f.connection(t, f.proxied, overHTTP2, apiCaller{name: name, Credentials: as})
	}
	clients := []apiClient{
		connect("the cluster's certificate", controlplane.Credentials{Certificate: rig.Issue(t, f.CA, jane)}),
		connect("the other authority's", controlplane.Credentials{Certificate: rig.Issue(t, otherCA, root)}),
		connect("a token", controlplane.Credentials{Token: controlplane.UserToken}),
	}
	expect := func(when string, want ...authResult) {
		t.Helper()
		for i, c := range clients {
			for range 2 * len(f.Servers) {
				if got := c.mustAsk(t, whoAmI, nil).authResult(); got != want[i] {
					t.Errorf("%s, the caller with %s is %s, want %s", when, c.caller.name, got, want[i])
				}
			}
		}
	}
	replace := func(lines []string, oldNew ...string) {
		for i, line := range lines {
			lines[i] = strings.NewReplacer(oldNew...).Replace(line)
		}
		f.Rig.Reload()
	}
	expect("at first", "jane", unauthorized, "tom")

	replace(f.Rig.Config.L7, f.CA.CertFile, otherCA.CertFile)
	expect("with another clientCAFile", unauthorized, "root", "tom")
	replace(f.Rig.Config.L7, otherCA.CertFile, f.CA.CertFile)

	// A connection that still carried the first certificate would be believed.
	stranger := rig.Issue(t, f.FrontProxyCA, pki.Subject{Name: "not-allowed"})
	replace(f.Rig.Config.Pool, f.FrontProxy.CertFile, stranger.CertFile, f.FrontProxy.KeyFile, stranger.KeyFile)
	expect("with a name that the servers do not allow", unauthorized, unauthorized, "tom")

	renewed := rig.Issue(t, f.FrontProxyCA, pki.Subject{Name: controlplane.FrontProxyName})
	replace(f.Rig.Config.Pool, stranger.CertFile, renewed.CertFile, stranger.KeyFile, renewed.KeyFile)
	expect("with a renewed certificate", "jane", unauthorized, "tom")
}
