package interop

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"

	"github.com/lbd/lbd/test/internal/rig"
)

// The side that closes first keeps the socket in TIME-WAIT for a minute. On lbd's
// side each of those holds a port, and a few hundred requests a second use them all up.
func TestGunicornClosesFirst(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		version version
		method  string
		close   bool
	}{
		{"keep-alive", http11, http.MethodPost, false},
		{"a connection for each request", http11, http.MethodPost, true},
		{"HEAD", http11, http.MethodHead, false},
		{"HTTP 2", http2, http.MethodPost, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := behindLBD(t, startGunicorn, false)
			// The check that gunicorn has started leaves a socket too.
			before, _ := awaitTimeWait(t, f.backend)

			const requests = 50
			client := newGoClient(t, c.version, f.certificate)
			for range requests {
				request, err := http.NewRequestWithContext(t.Context(), c.method, f.secure+"/teardown", strings.NewReader("hello"))
				rig.Check(t, err)
				request.Close = c.close
				response, err := client.Do(request)
				rig.Check(t, err)
				_, err = io.Copy(io.Discard, response.Body)
				response.Body.Close()
				rig.Check(t, err)
				if response.StatusCode != http.StatusOK {
					t.Fatalf("got %s", response.Status)
				}
			}

			// A new connection may take the place of one in TIME-WAIT, so gunicorn need not have one for each request.
			if atLBD, atGunicorn := awaitTimeWait(t, f.backend); atLBD > before || atGunicorn == 0 {
				t.Errorf("after %d requests, lbd has %d sockets in TIME-WAIT and gunicorn has %d; want none at lbd", requests, atLBD-before, atGunicorn)
			}
		})
	}
}

// awaitTimeWait waits until all connections to a server are closed, and counts the sockets that each side keeps.
func awaitTimeWait(t *testing.T, server netip.AddrPort) (atClient, atServer int) {
	t.Helper()
	address := server.Addr().AsSlice()
	eventually.Succeeds(t, 3*patience, func() error {
		sockets, err := netlink.SocketDiagTCP(unix.AF_INET)
		if err != nil {
			return err
		}
		atClient, atServer = 0, 0
		for _, s := range sockets {
			switch {
			case s.State == netlink.TCP_LISTEN:
				continue
			case s.ID.Destination.Equal(address) && s.ID.DestinationPort == server.Port():
				atClient++
			case s.ID.Source.Equal(address) && s.ID.SourcePort == server.Port():
				atServer++
			default:
				continue
			}
			if s.State != netlink.TCP_TIME_WAIT {
				return fmt.Errorf("the socket from port %d to port %d is still in state %d", s.ID.SourcePort, s.ID.DestinationPort, s.State)
			}
		}
		return nil
	})
	return atClient, atServer
}
