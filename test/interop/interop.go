// Package interop runs the lbd binary between other makers' HTTP clients and
// servers, and beside other proxies.
package interop

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"

	"github.com/lbd/lbd/test/internal/rig"
)

// patience bounds waits whose length is not under test.
const patience = 20 * time.Second

var addressesUsed atomic.Uint32

// newAddress returns a loopback address whose ports are all free.
func newAddress() netip.Addr {
	pid := os.Getpid()
	return netip.AddrFrom4([4]byte{127, byte(pid>>8)%250 + 1, byte(pid), byte(addressesUsed.Add(1)%250 + 1)})
}

func listen(t *testing.T, address netip.AddrPort) *net.TCPListener {
	t.Helper()
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// write creates a file, and returns its path.
func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rig.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// serve runs a server until the test ends, and returns once it accepts connections at the addresses.
func serve(t *testing.T, cmd *exec.Cmd, addresses ...netip.AddrPort) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	rig.Check(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	processes := lab.New()
	process, err := processes.Start(cmd)
	rig.Check(t, err)
	t.Cleanup(func() {
		select {
		case <-process.Done():
			t.Errorf("%s has ended: %v", cmd, process.Wait())
		default:
			// gunicorn ends its workers on this signal, and the others end at once or soon.
			_ = process.Signal(syscall.SIGTERM)
			select {
			case <-process.Done():
			case <-time.After(2 * time.Second):
			}
		}
		rig.Check(t, processes.Close())
		if text, _ := os.ReadFile(log.Name()); t.Failed() && len(text) > 0 {
			t.Logf("the output of %s ends:\n%s", cmd, text[max(0, len(text)-2000):])
		}
	})
	for _, address := range addresses {
		eventually.Succeeds(t, 3*patience, func() error {
			select {
			case <-process.Done():
				t.FailNow()
			default:
			}
			conn, err := net.Dial("tcp", address.String())
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
}
