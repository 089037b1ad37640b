package test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
)

// testRenewals replaces the front proxy's pair and the kubeconfig on disk, with no reload.
// It leaves lbd with credentials that work.
func (f *frontProxyRig) testRenewals(t *testing.T) {
	r := f.rig
	writeKubeconfig := func(as controlplane.Credentials) string {
		path, err := f.WriteKubeconfig(r.apiVIP(), as)
		check(t, err)
		text, err := os.ReadFile(path)
		check(t, err)
		return r.write("lbd.conf", text)
	}
	client := f.connection(t, f.proxied, overHTTP2, apiCaller{name: "jane", Credentials: controlplane.Credentials{Certificate: issue(t, f.CA, jane)}})
	await := func(want verdict, connected bool) {
		t.Helper()
		eventually.Succeeds(t, patience, func() error {
			got, api := client.mustAsk(t, whoAmI, nil).verdict(), r.status().Kubernetes
			if got != want || api.Connected != connected || !connected && !strings.Contains(api.Error, "renew lbd's credentials") {
				return fmt.Errorf("the caller is %s, want %s; lbd's own connection is %+v", got, want, *api)
			}
			return nil
		})
	}
	admin := controlplane.Subject{Name: "lbd", Groups: []string{"system:masters"}}
	proxy := controlplane.Subject{Name: controlplane.FrontProxyName}
	expired := func(s controlplane.Subject) controlplane.Subject {
		s.NotAfter = time.Now().Add(-time.Hour)
		return s
	}

	r.config.kubernetes[0] = fmt.Sprintf("kubeconfig: %q", writeKubeconfig(controlplane.Credentials{Certificate: issue(t, f.CA, expired(admin))}))
	r.writePair("proxy", issue(t, f.FrontProxyCA, expired(proxy)))
	r.config.setPoolKey("tls", fmt.Sprintf("{caFile: %q, serverName: %s, certFile: proxy.crt, keyFile: proxy.key}", f.CA.CertFile, apiName))
	r.reload()
	await(unauthorized, false)
	if text := r.mustRun("status"); strings.Count(text, "EXPIRED  the client certificate") != 2 {
		t.Errorf("the status does not name both expired certificates:\n%s", text)
	}

	r.writePair("proxy", issue(t, f.FrontProxyCA, proxy))
	writeKubeconfig(controlplane.Credentials{Certificate: issue(t, f.CA, admin)})
	await("jane", true)
}
