package test

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/test/internal/controlplane"
)

// testReloads changes whom lbd trusts, and as whom it calls, while clients stay
// connected. It leaves lbd with credentials that work.
func (f *frontProxyRig) testReloads(t *testing.T) {
	otherCA, err := controlplane.NewAuthority(t.TempDir(), "other-ca")
	check(t, err)
	connect := func(name string, as controlplane.Credentials) apiClient {
		return f.connection(t, f.proxied, overHTTP2, apiCaller{name: name, Credentials: as})
	}
	clients := []apiClient{
		connect("the cluster's certificate", controlplane.Credentials{Certificate: issue(t, f.CA, jane)}),
		connect("the other authority's", controlplane.Credentials{Certificate: issue(t, otherCA, root)}),
		connect("a token", controlplane.Credentials{Token: controlplane.UserToken}),
	}
	expect := func(when string, want ...verdict) {
		t.Helper()
		for i, c := range clients {
			for range 2 * len(f.servers) {
				if got := c.mustAsk(t, whoAmI, nil).verdict(); got != want[i] {
					t.Errorf("%s, the caller with %s is %s, want %s", when, c.caller.name, got, want[i])
				}
			}
		}
	}
	replace := func(lines []string, oldNew ...string) {
		for i, line := range lines {
			lines[i] = strings.NewReplacer(oldNew...).Replace(line)
		}
		f.rig.reload()
	}
	expect("at first", "jane", unauthorized, "tom")

	replace(f.rig.config.l7, f.CA.CertFile, otherCA.CertFile)
	expect("with another clientCAFile", unauthorized, "root", "tom")
	replace(f.rig.config.l7, otherCA.CertFile, f.CA.CertFile)

	// A connection that still carried the first certificate would be believed.
	stranger := issue(t, f.FrontProxyCA, controlplane.Subject{Name: "not-allowed"})
	replace(f.rig.config.pool, f.FrontProxy.CertFile, stranger.CertFile, f.FrontProxy.KeyFile, stranger.KeyFile)
	expect("with a name that the servers do not allow", unauthorized, unauthorized, "tom")

	renewed := issue(t, f.FrontProxyCA, controlplane.Subject{Name: controlplane.FrontProxyName})
	replace(f.rig.config.pool, stranger.CertFile, renewed.CertFile, stranger.KeyFile, renewed.KeyFile)
	expect("with a renewed certificate", "jane", unauthorized, "tom")
}
