package apiserver

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// testRenewals replaces the front proxy's pair and the kubeconfig on disk, with no reload.
// It leaves lbd with credentials that work.
func (f *frontProxyRig) testRenewals(t *testing.T) {
	r := f.Rig
	writeKubeconfig := func(as controlplane.Credentials) string {
		path, err := f.WriteKubeconfig(kuberig.APIVIP(r), as)
		rig.Check(t, err)
		text, err := os.ReadFile(path)
		rig.Check(t, err)
		return r.Write("lbd.conf", text)
	}
	client := f.connection(t, f.proxied, overHTTP2, apiCaller{name: "jane", Credentials: controlplane.Credentials{Certificate: rig.Issue(t, f.CA, jane)}})
	await := func(want authResult, connected bool) {
		t.Helper()
		eventually.Succeeds(t, rig.Patience, func() error {
			got, api := client.mustAsk(t, whoAmI, nil).authResult(), r.Status().Kubernetes
			if got != want || api.Connected != connected || !connected && !strings.Contains(api.Error, "renew lbd's credentials") {
				return fmt.Errorf("the caller is %s, want %s; lbd's own connection is %+v", got, want, *api)
			}
			return nil
		})
	}
	admin := pki.Subject{Name: "lbd", Groups: []string{"system:masters"}}
	proxy := pki.Subject{Name: controlplane.FrontProxyName}
	expired := func(s pki.Subject) pki.Subject {
		s.NotAfter = time.Now().Add(-time.Hour)
		return s
	}

	r.Config.Kubernetes[0] = fmt.Sprintf("kubeconfig: %q", writeKubeconfig(controlplane.Credentials{Certificate: rig.Issue(t, f.CA, expired(admin))}))
	r.WritePair("proxy", rig.Issue(t, f.FrontProxyCA, expired(proxy)))
	r.Config.SetPoolKey("tls", fmt.Sprintf("{caFile: %q, serverName: %s, certFile: proxy.crt, keyFile: proxy.key}", f.CA.CertFile, kuberig.APIName))
	r.Reload()
	await(unauthorized, false)
	if text := r.MustRun("status"); strings.Count(text, "EXPIRED  the client certificate") != 2 {
		t.Errorf("the status does not name both expired certificates:\n%s", text)
	}

	r.WritePair("proxy", rig.Issue(t, f.FrontProxyCA, proxy))
	writeKubeconfig(controlplane.Credentials{Certificate: rig.Issue(t, f.CA, admin)})
	await("jane", true)
}
