package test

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
	"github.com/lbd/lbd/test/internal/controlplane"
)

// writePair writes NAME.crt and NAME.key beside the config.
func (r *rig) writePair(name string, c *controlplane.Certificate) {
	r.t.Helper()
	r.write(name+".crt", c.CertPEM)
	r.write(name+".key", c.KeyPEM)
}

// pki is an authority, with a certificate for each party. The clients' have its name.
type pki struct {
	*controlplane.Authority
	server, proxy, probe, user *controlplane.Certificate
}

func newPKI(t *testing.T, name string, life time.Duration) pki {
	t.Helper()
	root, err := controlplane.NewAuthority(t.TempDir(), "root")
	check(t, err)
	ca, err := root.Intermediate(controlplane.Subject{Name: name, NotAfter: time.Now().Add(life)})
	check(t, err)
	server, err := ca.IssueServing(proxyName)
	check(t, err)
	client := func() *controlplane.Certificate {
		return issue(t, ca, controlplane.Subject{Name: name, NotAfter: time.Now().Add(life / 2)})
	}
	return pki{ca, server, client(), client(), client()}
}

// calling trusts p's server, and shows a certificate unless that is nil.
func (p pki) calling(as *controlplane.Certificate) caller {
	settings := &tls.Config{RootCAs: p.Roots(), ServerName: proxyName}
	if as != nil {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &as.TLS, nil }
	}
	return caller{tls: settings}
}

// postAnew makes a request on a connection of its own.
func (r *rig) postAnew(c caller) (answer, error) {
	conn, err := r.tryConnect(c)
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	return conn.post()
}

// tlsBackend answers as the backend whose name is that in its client's certificate.
type tlsBackend struct {
	serves atomic.Pointer[controlplane.Certificate]
	// probedBy is the name in the certificate of the latest probe.
	probedBy atomic.Pointer[string]
}

func (r *rig) addTLSBackend(serves *controlplane.Certificate) *tlsBackend {
	r.t.Helper()
	host, _ := r.addServer("b")
	listener, err := host.Listen("tcp", ":"+webPort)
	check(r.t, err)
	b := &tlsBackend{}
	b.serves.Store(serves)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			name := request.TLS.PeerCertificates[0].Subject.CommonName
			if request.URL.Path == "/readyz" {
				b.probedBy.Store(&name)
			}
			webHandler(name)(w, request)
		}),
		ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{
			ClientAuth:     tls.RequireAnyClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &b.serves.Load().TLS, nil },
		},
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	r.t.Cleanup(func() { server.Close() })
	return b
}

func TestEveryCertificateFileIsFollowed(t *testing.T) {
	t.Parallel()
	r, old, next := newRig(t, usualMode), newPKI(t, "old", 10*time.Hour), newPKI(t, "next", 20*time.Hour)
	backend := r.addTLSBackend(old.server)
	install := func(p pki, cas ...[]byte) {
		r.writePair("lbd", p.server)
		r.writePair("proxy", p.proxy)
		r.writePair("probe", p.probe)
		r.write("clients.crt", p.CertPEM)
		r.write("backends.crt", slices.Concat(cas...))
	}
	install(old, old.CertPEM)
	withL7("tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: clients.crt}")(&r.config)
	r.config.pool = []string{
		"tls: {caFile: backends.crt, serverName: " + proxyName + ", certFile: proxy.crt, keyFile: proxy.key}",
		fmt.Sprintf("health: {path: /readyz, interval: %v, downAfter: 1m, certFile: probe.crt, keyFile: probe.key}", probeInterval),
	}
	r.startLBD()
	r.awaitState(ready, "b1")
	since, open := r.backend("b1").Since, r.connect(old.calling(old.user))
	stream := open.openStream(t)

	r.config.members[0].weight = 0 // an edit that nobody has asked lbd to read
	r.saveConfig()
	install(next, old.CertPEM, next.CertPEM)
	written := time.Now()
	expiry := func(kind, file string) string {
		return fmt.Sprintf(`lbd_certificate_expiry_timestamp_seconds{kind=%q,name=%q}`, kind, filepath.Join(r.dir, file))
	}
	renewed := func() error {
		if got := r.metrics()[expiry("ca", "backends.crt")]; got != float64(next.TLS.Leaf.NotAfter.Unix()) {
			return fmt.Errorf("the backends' CA expires at %v", got)
		}
		a, err := r.postAnew(next.calling(next.user))
		if probe := *backend.probedBy.Load(); err == nil && (a.backend != "next" || probe != "next") {
			err = fmt.Errorf("requests carry the certificate %q, and probes %q", a.backend, probe)
		}
		return err
	}
	eventually.Succeeds(t, patience, renewed)
	t.Logf("all were in use after %v", ms(time.Since(written)))
	if _, err := r.postAnew(next.calling(old.user)); err == nil {
		t.Error("a client of the old CA is still served")
	}
	if a := open.mustPost(t); a.backend != "next" {
		t.Errorf("an open connection's request carries the certificate %q", a.backend)
	}

	// From here on, probes and new connections to the backend need the new CA.
	backend.serves.Store(next.server)
	r.writePair("proxy", issue(t, next.Authority, controlplane.Subject{Name: "last"}))
	r.write("probe.key", old.probe.KeyPEM)
	r.write("backends.crt", slices.Concat(old.CertPEM, next.CertPEM[:100]))
	eventually.Succeeds(t, patience, func() error {
		a, err := r.postAnew(next.calling(next.user))
		if failed := r.metrics().sum("lbd_certificate_renewal_failed"); err == nil && (a.backend != "last" || failed != 2) {
			err = fmt.Errorf("requests carry the certificate %q, and %v renewals have failed", a.backend, failed)
		}
		return err
	})
	backend.probedBy.Store(new(""))
	eventually.Succeeds(t, patience, func() error {
		if name := *backend.probedBy.Load(); name != "next" {
			return fmt.Errorf("probes carry the certificate %q", name)
		}
		return nil
	})
	if text := r.mustRun("status"); !strings.Contains(text, "probe.crt has changed") || !strings.Contains(text, "does not match") {
		t.Errorf("the status does not name the bad file:\n%s", text)
	}
	r.metrics().expect(t, metrics{
		expiry("client", "probe.crt"): float64(next.probe.TLS.Leaf.NotAfter.Unix()),
		expiry("ca", "clients.crt"):   float64(next.TLS.Leaf.NotAfter.Unix()),
	})
	check(t, stream.finish())
	if b := r.backend("b1"); b.State != ready || !b.Since.Equal(since) || b.Weight != 1 {
		t.Errorf("the backend, ready since %v, is now %+v", since, b)
	}
}

// servingTLS starts an lbd whose service has a clientCAFile.
func servingTLS(t *testing.T) (*rig, pki) {
	t.Helper()
	r, p := newRig(t, usualMode), newPKI(t, "ca", 20*time.Hour)
	r.addBackend()
	r.writePair("lbd", p.server)
	r.write("clients.crt", p.CertPEM)
	withL7("tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}], clientCAFile: clients.crt}")(&r.config)
	r.startLBD()
	r.awaitState(ready, "b1")
	return r, p
}

func TestSessionsResumeAfterAReload(t *testing.T) {
	t.Parallel()
	r, p := servingTLS(t)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		var resumed atomic.Bool
		c := p.calling(p.user)
		c.tls.MaxVersion, c.tls.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		c.tls.VerifyConnection = func(state tls.ConnectionState) error {
			resumed.Store(state.DidResume)
			return nil
		}
		r.connect(c).mustPost(t)
		r.reload()
		if r.connect(c).mustPost(t); !resumed.Load() {
			t.Errorf("%s: the session did not resume", tls.VersionName(version))
		}
	}
}

func TestAReloadKeepsAValidCertificateForOneThatIsNot(t *testing.T) {
	t.Parallel()
	r, p := servingTLS(t)
	template := *p.server.TLS.Leaf
	template.PublicKey, template.NotBefore = nil, time.Now().Add(time.Hour)
	early, err := p.Issue(template)
	check(t, err)
	r.writePair("lbd", early)
	r.reload()
	r.connect(p.calling(p.user)).mustPost(t)
	eventually.Succeeds(t, patience, func() error {
		if text := r.mustRun("status"); !strings.Contains(text, "is valid only from") {
			return fmt.Errorf("the status does not name the file:\n%s", text)
		}
		return nil
	})
}

func TestRequiredClientCertificatesBindConnectedClientsToo(t *testing.T) {
	t.Parallel()
	r, p := servingTLS(t)
	anonymous := p.calling(nil)
	overHTTP2 := r.connect(anonymous)
	stream := overHTTP2.openStream(t)
	anonymous.http1 = true
	overHTTP1 := r.connect(anonymous)
	overHTTP1.mustPost(t)

	r.config.l7[0] = strings.Replace(r.config.l7[0], "clients.crt", "clients.crt, clientAuth: require", 1)
	r.reload()
	if _, err := r.postAnew(anonymous); err == nil {
		t.Error("a new client without a certificate is served")
	}
	r.connect(p.calling(p.user)).mustPost(t)
	for _, conn := range []*webConn{overHTTP2, overHTTP1} {
		if _, err := conn.post(); err == nil {
			t.Error("a connection without a certificate is still served")
		}
	}
	check(t, stream.finish())
}
