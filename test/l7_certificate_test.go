package test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/lbd/lbd/internal/eventually"
)

// proxyTLS is the key of l7 that serves what [rig.writeCertificate] writes.
const proxyTLS = "tls: {certificates: [{certFile: lbd.crt, keyFile: lbd.key}]}"

// writeCertificate gives lbd a certificate from a new authority, and returns
// the chain in PEM.
func (r *rig) writeCertificate(name string, otherNames ...string) []byte {
	r.t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, otherNames)
	check(r.t, err)
	r.write("lbd.key", key)
	r.write("lbd.crt", chain)
	return chain
}

// trusting is a caller that accepts no other chain.
func trusting(chain []byte) caller {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	return caller{tls: &tls.Config{RootCAs: roots, ServerName: proxyName}}
}

func TestANewCertificateIsServedWithoutAReload(t *testing.T) {
	t.Parallel()
	r := newRig(t, usualMode)
	r.addBackend()
	withL7(proxyTLS)(&r.config)
	first := trusting(r.writeCertificate(proxyName))
	r.startLBD()
	old := r.connect(first)
	stream := old.openStream(t)

	second := trusting(r.writeCertificate(proxyName))
	written := time.Now()
	eventually.Succeeds(t, patience, func() error {
		conn, err := r.tryConnect(second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	t.Logf("the new certificate was served after %v", ms(time.Since(written)))
	check(t, stream.finish())
	old.mustPost(t)

	// A renewal that is only half written must not take the service down.
	r.write("lbd.crt", []byte("-----BEGIN CERTIFICATE-----\n"))
	r.expectRefusal(r.command("reload"), "certificates[0].certFile", "PEM")
	second.http1 = true
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		r.connect(second).mustPost(t)
	}
}
