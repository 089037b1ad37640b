//go:build vm

package vm

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/lbd/lbd/internal/eventually"

	"github.com/lbd/lbd/test/internal/rig"
)

// slowDownload is a slow response through the L7 tier, which is read until it fails.
type slowDownload struct {
	bytes atomic.Int64
	ended atomic.Pointer[error]
}

func (a *appliance) startDownload(t *testing.T, h connectionUse) *slowDownload {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+webL7+"/slow", nil)
	rig.Check(t, err)
	response, err := newCaller(t, a.client.host, webL7, h).transport.RoundTrip(request) //nolint:bodyclose // The goroutine closes it.
	rig.Check(t, err)
	d := &slowDownload{}
	go func() {
		defer response.Body.Close()
		_, err := io.Copy(d, response.Body)
		d.ended.Store(&err)
	}()
	return d
}

func (d *slowDownload) Write(p []byte) (int, error) {
	d.bytes.Add(int64(len(p)))
	return len(p), nil
}

func (d *slowDownload) expectProgress(t *testing.T) {
	t.Helper()
	before := d.bytes.Load()
	eventually.Succeeds(t, patience, func() error {
		if ended := d.ended.Load(); ended != nil {
			t.Fatalf("the download ended after %d bytes, with the error %v", d.bytes.Load(), *ended)
		}
		if d.bytes.Load() == before {
			return fmt.Errorf("the download stands at %d bytes", before)
		}
		return nil
	})
}

// keepsStreams checks that systemd tolerates two old processes with open streams, and then stops them.
func (a *appliance) keepsStreams(t *testing.T) {
	a.run(t, `cp /etc/lbd/lbd.yaml /root/usual.yaml; sed -i 's/^node:$/&\n  shutdownTimeout: 1s/' /etc/lbd/lbd.yaml; systemctl reload lbd`)
	var downloads []*slowDownload
	for _, h := range []connectionUse{keepAlive, http2} {
		downloads = append(downloads, a.startDownload(t, h))
		a.run(t, "lbd handover")
	}
	a.run(t, "sleep 3")
	for _, d := range downloads {
		d.expectProgress(t)
	}
	a.expect(t, "lbd status | grep -c '^old process.* 1 request open'; pgrep -c -x lbd", "2\n3")

	a.run(t, "cp /root/usual.yaml /etc/lbd/lbd.yaml; systemctl stop lbd")
	a.expect(t, "systemctl show --value -p Result lbd; pgrep -c -x lbd || true", "success\n0")
	a.run(t, "systemctl start lbd")
	a.expectServing(t)
}
