package test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
)

func TestDoctorChecksCertificates(t *testing.T) {
	t.Parallel()
	r := newRig(t, natAtTC)
	host, _ := r.addServer("b")
	ca, err := controlplane.NewAuthority(r.logs, "ca")
	check(t, err)
	other, err := controlplane.NewAuthority(r.logs, "other-ca")
	check(t, err)
	issue := func(left time.Duration, names ...string) *controlplane.Certificate {
		t.Helper()
		c, err := ca.Issue(x509.Certificate{DNSNames: names, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(left)})
		check(t, err)
		return c
	}
	const long = 1000 * time.Hour

	var served atomic.Pointer[controlplane.Certificate]
	served.Store(issue(long, "web.test"))
	listener, err := host.Listen("tcp", ":"+echoPort)
	check(t, err)
	server := &http.Server{Handler: healthHandler(), ErrorLog: log.New(io.Discard, "", 0), TLSConfig: &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &served.Load().TLS, nil },
	}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	defer server.Close()

	trust := func(authority *controlplane.Authority, name string) {
		r.config.setPoolKey("tls", fmt.Sprintf("{caFile: %q, serverName: %s}", authority.CertFile, name))
	}
	serve := func(c *controlplane.Certificate) {
		r.config.l7 = []string{fmt.Sprintf("tls: {certificates: [{certFile: %q, keyFile: %q}]}", c.CertFile, c.KeyFile), "routes: [{host: shop.test}]"}
	}
	r.config.pool = []string{"health: {path: /readyz}"}
	r.doctor().expectOnly(diagnosedProblem, "probes", "give the pool a tls key")
	trust(ca, "wrong.test")
	r.doctor().expectOnly(diagnosedProblem, "certificates", "pool/b1", "lacks the name wrong.test", "web.test")
	trust(other, "web.test")
	r.doctor().expectOnly(diagnosedProblem, "certificates", "pool/b1", "unknown authority", "CN=ca")
	trust(ca, "web.test")

	serve(issue(long, "blog.test"))
	r.doctor().expectOnly(diagnosedProblem, "certificates", "no certificate holds shop.test")
	serve(issue(48*time.Hour, "shop.test"))
	r.doctor().expectOnly(diagnosedWarning, "certificates", "expires on")
	serve(issue(long, "shop.test"))
	r.doctor().expectCalm().expect(diagnosedFine, "certificates", "2 in order")

	ending, err := ca.Intermediate(controlplane.Subject{Name: "clients", NotAfter: time.Now().Add(time.Hour)})
	check(t, err)
	r.config.l7[0] = strings.Replace(r.config.l7[0], "]}", fmt.Sprintf("], clientCAFile: %q}", ending.CertFile), 1)
	r.doctor().expectOnly(diagnosedWarning, "certificates", ending.CertFile, "expires on")
	serve(issue(long, "shop.test"))

	served.Store(issue(-time.Hour, "web.test"))
	r.doctor().expectOnly(diagnosedProblem, "certificates", "pool/b1", "expired on")
}

func TestDoctorChecksKubernetesRights(t *testing.T) {
	r := newRig(t, natAtTC)
	c := newClusterWith(r, 1)
	admin := c.kubectl(r.client, c.servers[0].Address, asAdmin)
	kubectl := func(input string, args ...string) {
		t.Helper()
		_, err := admin.Run(t.Context(), input, args...)
		check(t, err)
	}
	certificate, err := c.CA.IssueClient(controlplane.Subject{Name: "lbd"})
	check(t, err)
	// The kubeconfig names the server itself, whose certificate need not hold the VIP.
	use := func(as controlplane.Credentials) {
		kubeconfig, err := c.WriteKubeconfig(c.servers[0].Address, as)
		check(t, err)
		r.config.kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig), "pool: pool"}
	}
	// RBAC takes a moment to act on a change, and the server to list itself.
	await := func(words string) (last checkup) {
		t.Helper()
		eventually.Succeeds(t, patience, func() error {
			if last = r.doctor(); !strings.Contains(last.output, words) || len(last.complaints()) > 0 {
				return fmt.Errorf("the report complains, or lacks %q", words)
			}
			return nil
		})
		return last
	}
	r.config.setPoolKey("lease", "{selector: "+identitySelector+"}")
	c.awaitServing()

	use(controlplane.Credentials{Token: "not-a-token"})
	r.doctor().expectOnly(diagnosedProblem, "kubernetes", "does not accept lbd's credentials")

	use(controlplane.Credentials{Certificate: certificate})
	leases := r.doctor().expectOnly(diagnosedProblem, "kubernetes", "the user lbd may not list or watch leases in kube-system")
	r.config.setPoolKey("endpoints", "{service: kubernetes}")
	slices := r.doctor().expect(diagnosedProblem, "kubernetes", "may not list or watch endpointslices in default")
	for _, command := range append(leases.commands, slices.commands...) {
		kubectl("", strings.Fields(command)[1:]...)
	}
	await("it may not write Leases").expect(diagnosedFine, "kubernetes", "may watch all")

	manifest, err := os.ReadFile("../examples/rbac/drain.yaml")
	check(t, err)
	kubectl(string(manifest), "create", "--validate=false", "-f", "-")
	await("and write drain Leases")

	r.config.setPoolKey("endpoints", "{service: web}")
	r.doctor().expectOnly(diagnosedWarning, "kubernetes", "default/web has no endpoints")
	kubectl(fmt.Sprintf(`---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web, labels: {kubernetes.io/service-name: web}},
 addressType: IPv4, ports: [{port: 6443}], endpoints: [{addresses: [%s], hostname: found}]}`, clientIP), "create", "--validate=false", "-f", "-")
	r.doctor().expectOnly(diagnosedProblem, "probes", "pool/found", "connection refused")

	// Its own address is what kubeadm leaves out, unless told.
	r.config.setPoolKey("endpoints", "{service: kubernetes}")
	r.config.kubernetes[0] = fmt.Sprintf("kubeconfig: %q", r.write("by-vip.conf", fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
 clusters: [{name: c, cluster: {server: "https://%s", certificate-authority: %q}}], users: [{name: u, user: {token: %s}}]}`, r.apiVIP(), c.CA.CertFile, apiToken)))
	r.doctor().expectOnly(diagnosedWarning, "certificates", "pool/cp-1", "clients that call "+vip)

	c.servers[0].Kill()
	r.doctor().expect(diagnosedProblem, "kubernetes", "does not answer", "connection refused")
}
