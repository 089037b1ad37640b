package relay

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

func jitter() { time.Sleep(rand.N(2 * time.Millisecond)) }

// echo serves s until its listener closes.
func (s server) echo(all *sync.WaitGroup) {
	for {
		conn, err := s.listener.Accept()
		if err != nil {
			return
		}
		all.Go(func() {
			defer conn.Close()
			_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
		})
	}
}

// visit sends a PROXY header in two parts and then payload, and may leave at any point. It fails only if the connection hangs.
func visit(t *testing.T, address netip.AddrPort) {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(address))
	if err != nil {
		jitter()
		return
	}
	defer abort(conn)
	_ = conn.SetDeadline(time.Now().Add(patience))
	for _, part := range []string{"PROXY UNK", "NOWN\r\n", "first", string(make([]byte, rand.N(4*spliceFrom)))} {
		if _, err := io.WriteString(conn, part); err != nil || rand.N(10) == 0 {
			return
		}
		jitter()
	}
	_ = conn.CloseWrite()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("a connection hangs")
	}
}

func TestNothingIsLeftAfterResetsAHandoverAndACloseAtRandom(t *testing.T) {
	refusing, a, b := newServer(t), newServer(t), newServer(t)
	must(t, refusing.listener.Close())
	upstreams, prefaces := []*Upstream{refusing.Upstream, a.Upstream, b.Upstream}, new(PendingPrefaces)
	var servers sync.WaitGroup
	servers.Go(func() { a.echo(&servers) })
	servers.Go(func() { b.echo(&servers) })

	for range 10 {
		l, err := Listen(Config{Address: anyPort, Picker: afterHeader(inOrder(upstreams...)), Prefaces: prefaces})
		must(t, err)
		var actors sync.WaitGroup
		var over atomic.Bool
		for range 16 {
			actors.Go(func() {
				for !over.Load() {
					visit(t, l.Addr())
				}
			})
		}
		for range 20 {
			jitter()
			upstreams[rand.N(len(upstreams))].Reset("")
		}
		over.Store(true)
		l.Leave(func(Moving) error {
			jitter()
			return []error{nil, io.ErrClosedPipe}[rand.N(2)]
		})
		jitter()
		l.Close()
		actors.Wait()
		if open := refusing.Open() + a.Open() + b.Open(); open != 0 || prefaces.bytes != 0 || len(l.Done()) != 0 || l.pollers.pipes.inUse() != 0 {
			t.Fatalf("%d claims, %d bytes of prefaces, %d sessions and %d pipes are left", open, prefaces.bytes, len(l.Done()), l.pollers.pipes.inUse())
		}
	}

	must(t, errors.Join(a.listener.Close(), b.listener.Close()))
	var ended atomic.Bool
	go func() {
		servers.Wait()
		ended.Store(true)
	}()
	eventually.True(t, patience, "every connection to a backend has ended", ended.Load)
}
