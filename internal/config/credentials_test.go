package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/smallfile"
)

// writeKeyPair writes a self-signed NAME.crt for the host name, and NAME.key.
func writeKeyPair(t *testing.T, name string) tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	write(t, name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	write(t, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return tls.Certificate{Certificate: [][]byte{cert}, PrivateKey: private}
}

func TestProbeTLSAgainstAServer(t *testing.T) {
	inTempDir(t)
	writeKeyPair(t, "probe")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "hello "+r.TLS.PeerCertificates[0].DNSNames[0])
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{writeKeyPair(t, "server")}, ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()

	for settings, want := range map[string]string{
		"caFile: server.crt, serverName: server": "hello probe",
		"insecureSkipVerify: true":               "hello probe",
		"caFile: server.crt, serverName: other":  "not other",
		"caFile: probe.crt, serverName: server":  "unknown authority",
		"serverName: server":                     "unknown authority",
	} {
		cfg := mustLoad(t, minimal+"    tls: {"+settings+"}\n    health: {certFile: probe.crt, keyFile: probe.key}")
		if got := fetch(t, server.URL, cfg.Pools[0].Health.TLS); !strings.Contains(got, want) {
			t.Errorf("with %s: got %q, want %q", settings, got, want)
		}
	}
}

// fetch returns the body at url, or the error's text.
func fetch(t *testing.T, url string, config *tls.Config) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func TestBadCredentials(t *testing.T) {
	inTempDir(t)
	writeKeyPair(t, "a")
	writeKeyPair(t, "b")
	write(t, "blank", "\n")
	write(t, "words", "Bearer s3cret\n")

	for _, tc := range []struct{ tls, health, at, want string }{
		{"caFile: a.key", "", "7:19: pools[0].tls.caFile", "holds no certificate"},
		{"certFile: a.crt", "", "7:21: pools[0].tls.certFile", "go together"},
		{"", "certFile: a.crt, keyFile: b.key", "8:24: pools[0].health.certFile", "does not match"},
		{"", "certFile: a.crt, keyFile: c.key", "8:40: pools[0].health.keyFile", "c.key: no such file"},
		{"", "tokenFile: blank", "8:25: pools[0].health.tokenFile", "is empty"},
		{"", "tokenFile: words", "8:25: pools[0].health.tokenFile", "not one word"},
	} {
		_, err := loadText(t, minimal+"    tls: {"+tc.tls+"}\n    health: {"+tc.health+"}")
		wantProblem(t, err, "lbd.yaml:"+tc.at, tc.want)
		if err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the error gives the token away: %v", err)
		}
	}
}

func TestProbesAndRequestsEachCarryTheirOwnCertificate(t *testing.T) {
	inTempDir(t)
	writeKeyPair(t, "proxy")
	writeKeyPair(t, "probe")
	names := func(config *tls.Config) (all []string) {
		for _, cert := range config.Certificates {
			all = append(all, cert.Leaf.DNSNames...)
		}
		return all
	}
	const proxy, probe = "certFile: proxy.crt, keyFile: proxy.key", "certFile: probe.crt, keyFile: probe.key"
	for _, tc := range []struct{ tls, health, want string }{
		{proxy, "", "[proxy] []"}, {"", probe, "[] [probe]"}, {proxy, probe, "[proxy] [probe]"},
	} {
		pool := mustLoad(t, minimal+"    tls: {"+tc.tls+"}\n    health: {"+tc.health+"}").Pools[0]
		if got := fmt.Sprint(names(pool.TLS), names(pool.Health.TLS)); got != tc.want {
			t.Errorf("requests and probes carry %s, want %s", got, tc.want)
		}
	}
}

func TestBadServerCertificates(t *testing.T) {
	inTempDir(t)
	writeKeyPair(t, "a")
	writeKeyPair(t, "b")
	write(t, "cut.crt", contentOf(t, "a.crt")+contentOf(t, "b.crt")[:100])

	for settings, want := range map[string]string{
		"":                                  `missing key "certificates"`,
		"certificates: []":                  "add at least one certificate",
		"certificates: [{certFile: a.crt}]": `missing key "keyFile"`,
		"certificates: [{certFile: a.crt, keyFile: b.key}]":                      "does not match",
		"certificates: [{certFile: cut.crt, keyFile: a.key}]":                    "PEM block that is cut short",
		"certificates: [{certFile: a.crt, keyFile: a.key}], clientCAFile: a.key": "holds no certificate",
		"certificates: [{certFile: a.crt, keyFile: a.key}], clientAuth: require": `missing key "clientCAFile"`,
	} {
		_, err := loadText(t, withL7("tls: {"+settings+"}"))
		wantProblem(t, err, "lbd.yaml:3:", want)
	}
}

func TestTokenIsFoundBesideTheFileAndReadAfresh(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "lbd.yaml"), minimal+"    health: {tokenFile: token}")
	write(t, filepath.Join(dir, "token"), "first")
	cfg, err := Load(filepath.Join(dir, "lbd.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(dir, "token"), "\ufeffsecond\r\n")
	if got, err := smallfile.ReadToken(cfg.Pools[0].Health.TokenFile); err != nil || got != "second" {
		t.Errorf("ReadToken = %q, %v", got, err)
	}
}
