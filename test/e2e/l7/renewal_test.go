package l7

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
)

// postAnew makes a request on a connection of its own.
func postAnew(r *rig.Rig, c rig.WebOptions) (rig.Answer, error) {
	conn, err := r.TryConnect(c)
	if err != nil {
		return rig.Answer{}, err
	}
	defer conn.Close()
	return conn.Post()
}

// tlsBackend answers as the backend whose name is that in its client's certificate.
type tlsBackend struct {
	serves atomic.Pointer[pki.Certificate]
	// probedBy is the name in the certificate of the latest probe.
	probedBy atomic.Pointer[string]
}

func addTLSBackend(r *rig.Rig, serves *pki.Certificate) *tlsBackend {
	r.T.Helper()
	host, _ := r.AddServer("b")
	listener, err := host.Listen("tcp", ":"+rig.WebPort)
	rig.Check(r.T, err)
	b := &tlsBackend{}
	b.serves.Store(serves)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			name := request.TLS.PeerCertificates[0].Subject.CommonName
			if request.URL.Path == "/readyz" {
				b.probedBy.Store(&name)
			}
			rig.WebHandler(name)(w, request)
		}),
		ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{
			ClientAuth:     tls.RequireAnyClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &b.serves.Load().TLS, nil },
		},
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	r.T.Cleanup(func() { server.Close() })
	return b
}

func TestEveryCertificateFileIsFollowed(t *testing.T) {
	rig.Parallel(t)
	r, old, next := rig.New(t, rig.UsualMode), rig.NewCertSet(t, "old", 10*time.Hour), rig.NewCertSet(t, "next", 20*time.Hour)
	backend := addTLSBackend(r, old.Server)
	install := func(p rig.CertSet, cas ...[]byte) {
		r.WritePair("lbd", p.Server)
		r.WritePair("proxy", p.Proxy)
		r.WritePair("probe", p.Probe)
		r.Write("clients.crt", p.CertPEM)
		r.Write("backends.crt", slices.Concat(cas...))
	}
	install(old, old.CertPEM)
	rig.WithL7("tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: clients.crt}")(&r.Config)
	r.Config.Pool = []string{
		"tls: {caFile: backends.crt, serverName: " + rig.ProxyName + ", certFile: proxy.crt, keyFile: proxy.key}",
		fmt.Sprintf("health: {path: /readyz, interval: %v, downAfter: 1m, certFile: probe.crt, keyFile: probe.key}", rig.ProbeInterval),
	}
	r.StartLBD()
	r.AwaitState(rig.Ready, "b1")
	since, open := r.Backend("b1").Since, r.Connect(old.WebOptions(old.User))
	stream := open.OpenStream(t)

	r.Config.Members[0].Weight = 0 // an edit that nobody has asked lbd to read
	r.SaveConfig()
	install(next, old.CertPEM, next.CertPEM)
	written := time.Now()
	expiry := func(kind, file string) string {
		return fmt.Sprintf(`lbd_certificate_expiry_timestamp_seconds{kind=%q,name=%q}`, kind, filepath.Join(r.Dir, file))
	}
	renewed := func() error {
		if got := r.Metrics()[expiry("ca", "backends.crt")]; got != float64(next.TLS.Leaf.NotAfter.Unix()) {
			return fmt.Errorf("the backends' CA expires at %v", got)
		}
		a, err := postAnew(r, next.WebOptions(next.User))
		if probe := *backend.probedBy.Load(); err == nil && (a.Backend != "next" || probe != "next") {
			err = fmt.Errorf("requests carry the certificate %q, and probes %q", a.Backend, probe)
		}
		return err
	}
	eventually.Succeeds(t, rig.Patience, renewed)
	t.Logf("all were in use after %v", rig.Round(time.Since(written)))
	if _, err := postAnew(r, next.WebOptions(old.User)); err == nil {
		t.Error("a client of the old CA is still served")
	}
	if a := open.MustPost(t); a.Backend != "next" {
		t.Errorf("an open connection's request carries the certificate %q", a.Backend)
	}

	// From here on, probes and new connections to the backend need the new CA.
	backend.serves.Store(next.Server)
	r.WritePair("proxy", rig.Issue(t, next.Authority, pki.Subject{Name: "last"}))
	r.Write("probe.key", old.Probe.KeyPEM)
	r.Write("backends.crt", slices.Concat(old.CertPEM, next.CertPEM[:100]))
	eventually.Succeeds(t, rig.Patience, func() error {
		a, err := postAnew(r, next.WebOptions(next.User))
		if failed := r.Metrics().Sum("lbd_certificate_renewal_failed"); err == nil && (a.Backend != "last" || failed != 2) {
			err = fmt.Errorf("requests carry the certificate %q, and %v renewals have failed", a.Backend, failed)
		}
		return err
	})
	backend.probedBy.Store(new(""))
	eventually.Succeeds(t, rig.Patience, func() error {
		if name := *backend.probedBy.Load(); name != "next" {
			return fmt.Errorf("probes carry the certificate %q", name)
		}
		return nil
	})
	if text := r.MustRun("status"); !strings.Contains(text, "probe.crt has changed") || !strings.Contains(text, "does not match") {
		t.Errorf("the status does not name the bad file:\n%s", text)
	}
	r.Metrics().Expect(t, rig.Metrics{
		expiry("client", "probe.crt"): float64(next.Probe.TLS.Leaf.NotAfter.Unix()),
		expiry("ca", "clients.crt"):   float64(next.TLS.Leaf.NotAfter.Unix()),
	})
	rig.Check(t, stream.Finish())
	if b := r.Backend("b1"); b.State != rig.Ready || !b.Since.Equal(since) || b.Weight != 1 {
		t.Errorf("the backend, ready since %v, is now %+v", since, b)
	}
}

// servingTLS starts an lbd whose service has a clientCAFile.
func servingTLS(t *testing.T) (*rig.Rig, rig.CertSet) {
	t.Helper()
	r, p := rig.New(t, rig.UsualMode), rig.NewCertSet(t, "ca", 20*time.Hour)
	r.AddBackend()
	r.WritePair("lbd", p.Server)
	r.Write("clients.crt", p.CertPEM)
	rig.WithL7("tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: clients.crt}")(&r.Config)
	r.StartLBD()
	r.AwaitState(rig.Ready, "b1")
	return r, p
}

func TestSessionsResumeAfterAReload(t *testing.T) {
	rig.Parallel(t)
	r, p := servingTLS(t)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		var resumed atomic.Bool
		c := p.WebOptions(p.User)
		c.TLS.MaxVersion, c.TLS.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		c.TLS.VerifyConnection = func(state tls.ConnectionState) error {
			resumed.Store(state.DidResume)
			return nil
		}
		r.Connect(c).MustPost(t)
		r.Reload()
		if r.Connect(c).MustPost(t); !resumed.Load() {
			t.Errorf("%s: the session did not resume", tls.VersionName(version))
		}
	}
}

func TestAReloadKeepsAValidCertificateForOneThatIsNot(t *testing.T) {
	rig.Parallel(t)
	r, p := servingTLS(t)
	template := *p.Server.TLS.Leaf
	template.PublicKey, template.NotBefore = nil, time.Now().Add(time.Hour)
	early, err := p.Issue(template)
	rig.Check(t, err)
	r.WritePair("lbd", early)
	r.Reload()
	r.Connect(p.WebOptions(p.User)).MustPost(t)
	eventually.Succeeds(t, rig.Patience, func() error {
		if text := r.MustRun("status"); !strings.Contains(text, "is valid only from") {
			return fmt.Errorf("the status does not name the file:\n%s", text)
		}
		return nil
	})
}

func TestRequiredClientCertificatesBindConnectedClientsToo(t *testing.T) {
	rig.Parallel(t)
	r, p := servingTLS(t)
	anonymous := p.WebOptions(nil)
	overHTTP2 := r.Connect(anonymous)
	stream := overHTTP2.OpenStream(t)
	anonymous.HTTP1 = true
	overHTTP1 := r.Connect(anonymous)
	overHTTP1.MustPost(t)

	r.Config.L7[0] = strings.Replace(r.Config.L7[0], "clients.crt", "clients.crt, clientAuth: require", 1)
	r.Reload()
	if _, err := postAnew(r, anonymous); err == nil {
		t.Error("a new client without a certificate is served")
	}
	r.Connect(p.WebOptions(p.User)).MustPost(t)
	for _, conn := range []*rig.WebConn{overHTTP2, overHTTP1} {
		if _, err := conn.Post(); err == nil {
			t.Error("a connection without a certificate is still served")
		}
	}
	rig.Check(t, stream.Finish())
}
