package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestDoctorChecksCertificates(t *testing.T) {
	rig.Parallel(t)
	r := rig.New(t, rig.NATAtTC)
	host, _ := r.AddServer("b")
	ca, err := pki.NewAuthority(r.Logs, "ca")
	rig.Check(t, err)
	other, err := pki.NewAuthority(r.Logs, "other-ca")
	rig.Check(t, err)
	issue := func(left time.Duration, names ...string) *pki.Certificate {
		t.Helper()
		c, err := ca.Issue(x509.Certificate{DNSNames: names, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(left)})
		rig.Check(t, err)
		return c
	}
	const long = 1000 * time.Hour

	var served atomic.Pointer[pki.Certificate]
	served.Store(issue(long, "web.test"))
	listener, err := host.Listen("tcp", ":"+rig.EchoPort)
	rig.Check(t, err)
	server := &http.Server{Handler: rig.HealthHandler(), ErrorLog: log.New(io.Discard, "", 0), TLSConfig: &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &served.Load().TLS, nil },
	}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	defer server.Close()

	trust := func(authority *pki.Authority, name string) {
		r.Config.SetPoolKey("tls", fmt.Sprintf("{caFile: %q, serverName: %s}", authority.CertFile, name))
	}
	serve := func(c *pki.Certificate) {
		r.Config.L7 = []string{fmt.Sprintf("tls: {certificates: [{certFile: %q, keyFile: %q}]}", c.CertFile, c.KeyFile), "routes: [{host: shop.test}]"}
	}
	r.Config.Pool = []string{"health: {path: /readyz}"}
	r.Doctor().ExpectOnly(rig.LevelFail, "probes", "give the pool a tls key")
	trust(ca, "wrong.test")
	r.Doctor().ExpectOnly(rig.LevelFail, "certificates", "pool/b1", "lacks the name wrong.test", "web.test")
	trust(other, "web.test")
	r.Doctor().ExpectOnly(rig.LevelFail, "certificates", "pool/b1", "unknown authority", "CN=ca")
	trust(ca, "web.test")

	serve(issue(long, "blog.test"))
	r.Doctor().ExpectOnly(rig.LevelFail, "certificates", "no certificate holds shop.test")
	serve(issue(48*time.Hour, "shop.test"))
	r.Doctor().ExpectOnly(rig.LevelWarn, "certificates", "expires on")
	serve(issue(long, "shop.test"))
	r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "certificates", "2 in order")

	ending, err := ca.Intermediate(pki.Subject{Name: "clients", NotAfter: time.Now().Add(time.Hour)})
	rig.Check(t, err)
	r.Config.L7[0] = strings.Replace(r.Config.L7[0], "]}", fmt.Sprintf("], clientCAFile: %q}", ending.CertFile), 1)
	r.Doctor().ExpectOnly(rig.LevelWarn, "certificates", ending.CertFile, "expires on")
	serve(issue(long, "shop.test"))

	served.Store(issue(-time.Hour, "web.test"))
	r.Doctor().ExpectOnly(rig.LevelFail, "certificates", "pool/b1", "expired on")
}
