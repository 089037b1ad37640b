package interop

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
)

// certificate is a self-signed certificate with its key.
type certificate struct {
	certFile, keyFile string
	// config suits both a server that has the certificate and a client that trusts it.
	config *tls.Config
}

func newCertificate(t *testing.T, address netip.Addr) *certificate {
	t.Helper()
	c, err := pki.SelfSigned(t.TempDir(), x509.Certificate{
		Subject: pkix.Name{CommonName: "interop"}, IPAddresses: []net.IP{address.AsSlice()}, NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	})
	rig.Check(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(c.TLS.Leaf)
	return &certificate{
		certFile: c.CertFile, keyFile: c.KeyFile,
		config: &tls.Config{
			Certificates: []tls.Certificate{c.TLS},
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
