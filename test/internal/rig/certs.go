package rig

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/lbd/lbd/test/internal/pki"
)

// ProxyName is the first name in lbd's own certificate.
const ProxyName = "lbd"

// ProxyTLS is the key of l7 that serves what [Rig.WriteCertificate] writes.
const ProxyTLS = "tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}]}"

// WriteCertificate gives lbd a certificate from a new authority, and returns
// the chain in PEM.
func (r *Rig) WriteCertificate(name string, otherNames ...string) []byte {
	r.T.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, otherNames)
	Check(r.T, err)
	r.Write("lbd.key", key)
	r.Write("lbd.crt", chain)
	return chain
}

// TrustingOnly returns the options of a TLS client that trusts only the given PEM chain.
func TrustingOnly(chain []byte) WebOptions {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	return WebOptions{TLS: &tls.Config{RootCAs: roots, ServerName: ProxyName}}
}

// Issue makes a client's certificate.
func Issue(t *testing.T, by *pki.Authority, subject pki.Subject) *pki.Certificate {
	t.Helper()
	certificate, err := by.IssueClient(subject)
	Check(t, err)
	return certificate
}

// WritePair writes NAME.crt and NAME.key beside the config.
func (r *Rig) WritePair(name string, c *pki.Certificate) {
	r.T.Helper()
	r.Write(name+".crt", c.CertPEM)
	r.Write(name+".key", c.KeyPEM)
}

// CertSet is a certificate authority with a certificate for the backend, for lbd, for its probes and for a
// user. The three client certificates have the authority's name.
type CertSet struct {
	*pki.Authority
	Server, Proxy, Probe, User *pki.Certificate
}

// NewCertSet makes a set whose authority expires after life, and its client certificates after half of
// that.
func NewCertSet(t *testing.T, name string, life time.Duration) CertSet {
	t.Helper()
	root, err := pki.NewAuthority(t.TempDir(), "root")
	Check(t, err)
	ca, err := root.Intermediate(pki.Subject{Name: name, NotAfter: time.Now().Add(life)})
	Check(t, err)
	server, err := ca.IssueServing(ProxyName)
	Check(t, err)
	client := func() *pki.Certificate {
		return Issue(t, ca, pki.Subject{Name: name, NotAfter: time.Now().Add(life / 2)})
	}
	return CertSet{ca, server, client(), client(), client()}
}

// WebOptions returns the options of a client that trusts the set's authority, and presents the certificate
// as unless it is nil.
func (p CertSet) WebOptions(as *pki.Certificate) WebOptions {
	settings := &tls.Config{RootCAs: p.Roots(), ServerName: ProxyName}
	if as != nil {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &as.TLS, nil }
	}
	return WebOptions{TLS: settings}
}
