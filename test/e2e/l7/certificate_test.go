package l7

import (
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestANewCertificateIsServedWithoutAReload(t *testing.T) {
	rig.Parallel(t)
	r := rig.New(t, rig.UsualMode)
	r.AddBackend()
	rig.WithL7(rig.ProxyTLS)(&r.Config)
	first := rig.TrustingOnly(r.WriteCertificate(rig.ProxyName))
	r.StartLBD()
	old := r.Connect(first)
	stream := old.OpenStream(t)

	second := rig.TrustingOnly(r.WriteCertificate(rig.ProxyName))
	written := time.Now()
	eventually.Succeeds(t, rig.Patience, func() error {
		conn, err := r.TryConnect(second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	t.Logf("the new certificate was served after %v", rig.Round(time.Since(written)))
	rig.Check(t, stream.Finish())
	old.MustPost(t)

	// A renewal that is only half written must not take the service down.
	r.Write("lbd.crt", []byte("-----BEGIN CERTIFICATE-----\n"))
	r.ExpectRefusal(r.Command("reload"), "certificates[0].certFile", "PEM")
	second.HTTP1 = true
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		r.Connect(second).MustPost(t)
	}
}
