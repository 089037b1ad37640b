package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

// issue writes FILE.crt and FILE.key: a self-signed pair for a host, with label
// as its common name.
func (n *node) issue(file, label, host string) tls.Certificate {
	n.t.Helper()
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: label}, DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		n.t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	n.put(file+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	n.put(file+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	leaf, _ := x509.ParseCertificate(cert)
	return tls.Certificate{Certificate: [][]byte{cert}, PrivateKey: private, Leaf: leaf}
}

func (n *node) put(file string, data []byte) {
	n.t.Helper()
	if err := os.WriteFile(filepath.Join(n.dir, file), data, 0o600); err != nil {
		n.t.Fatal(err)
	}
}

func certificates(files ...string) string {
	var pairs []string
	for _, file := range files {
		pairs = append(pairs, fmt.Sprintf("{certFile: %s.crt, keyFile: %[1]s.key}", file))
	}
	return "certificates: [" + strings.Join(pairs, ", ") + "]"
}

// shownTo returns the label of the certificate that a client of host gets.
func (n *node) shownTo(host string) string {
	conn, err := tls.Dial("tcp", n.listen, &tls.Config{ServerName: host, InsecureSkipVerify: true})
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestCertificatesAreChosenByName(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"))
	n.issue("first", "first", "example.org")
	n.issue("wild", "wild", "*.example.com")
	n.issue("api", "api", "api.example.com")
	n.setL7("tls: {" + certificates("first", "wild", "api") + "}")
	n.start()
	for host, want := range map[string]string{"API.example.com": "api", "www.example.com": "wild", "example.net": "first", "": "first"} {
		if got := n.shownTo(host); got != want {
			t.Errorf("a client of %q gets %s, want %s", host, got, want)
		}
	}
}

func TestARenewalIsServedOnceItIsWhole(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"))
	n.issue("site", "old", "example.org")
	n.setL7("tls: {" + certificates("site") + "}")
	s := n.start().connect(&tls.Config{InsecureSkipVerify: true})

	n.issue("renewed", "new", "example.org")
	install := func(suffix string) {
		if err := os.Rename(filepath.Join(n.dir, "renewed"+suffix), filepath.Join(n.dir, "site"+suffix)); err != nil {
			t.Fatal(err)
		}
	}
	install(".crt")
	eventually.Contains(t, patience, "does not match", n.log)
	expectPhrases(t, n.shownTo("example.org"), "old")
	install(".key")
	eventually.Contains(t, patience, "new", func() string { return n.shownTo("example.org") })
	s.expectServedBy("a")
}

func TestAClientCertificateIsOptionalButVerified(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"))
	n.issue("site", "site", "example.org")
	known, stranger := n.issue("ca", "known", "client"), n.issue("other", "stranger", "client")
	n.setL7("tls: {clientCAFile: ca.crt, " + certificates("site") + "}")
	n.start()
	for _, tc := range []struct {
		certificate tls.Certificate
		served      bool
	}{{tls.Certificate{}, true}, {known, true}, {stranger, false}} {
		conn, err := tls.Dial("tcp", n.listen, &tls.Config{
			InsecureSkipVerify:   true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &tc.certificate, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		if got := (&client{Conn: conn}).ask(); (got == "a") != tc.served {
			t.Errorf("got %q; want it served: %t", got, tc.served)
		}
		conn.Close()
	}
}

func TestBackendsSeeThePoolsCertificateAndProtocol(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"))
	n.issue("proxy", "proxy", "lbd")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, certificate := range r.TLS.PeerCertificates {
			fmt.Fprint(w, certificate.Subject.CommonName, " ", r.Proto)
		}
	}))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{n.issue("backend", "backend", "inner")},
		ClientAuth:   tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"},
	}
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	n.service = "pool: secure, l7: {}"
	pool := "  - {name: secure, backends: [{address: %q}], protocol: %s, health: {}, tls: {caFile: backend.crt, serverName: inner, certFile: proxy.crt, keyFile: proxy.key}}\n"
	n.extra = fmt.Sprintf(pool, server.Listener.Addr(), "auto")
	n.write()
	s := n.start().connect(nil)
	s.expectServedBy("proxy HTTP/2.0")
	n.extra = fmt.Sprintf(pool, server.Listener.Addr(), "http1")
	n.reload()
	s.expectServedBy("proxy HTTP/1.1")
}
