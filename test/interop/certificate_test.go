package interop

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/netip"
	"testing"
	"time"
)

// certificate is a self-signed certificate with its key.
type certificate struct {
	certFile, keyFile string
	// config suits both a server that has the certificate and a client that trusts it.
	config *tls.Config
}

func newCertificate(t *testing.T, address netip.Addr) *certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IPAddresses: []net.IP{address.AsSlice()}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "interop"
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return &certificate{
		certFile: write(t, "cert.pem", string(certPEM)),
		keyFile:  write(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))),
		config: &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{certDER}, PrivateKey: key}},
			RootCAs:      roots, ServerName: address.String(), CurvePreferences: []tls.CurveID{tls.X25519},
		},
	}
}

// offering returns a config that names one version in ALPN.
func (c *certificate) offering(v version) *tls.Config {
	config := c.config.Clone()
	config.NextProtos = []string{"http/1.1"}
	if v == http2 {
		config.NextProtos = []string{"h2"}
	}
	return config
}
