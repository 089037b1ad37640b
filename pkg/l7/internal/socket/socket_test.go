package socket

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// pair returns a connection whose peer has room for little.
func pair(t *testing.T) (*Conn, net.Conn) {
	listener := frametest.Listen(t)
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096) })
	}}
	peer, err := dialer.Dial("tcp", listener.Address.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { peer.Close() })
	return New(listener.Conn()), peer
}

func TestLingerOutlastsASlowReaderThatTalks(t *testing.T) {
	const size = 32 << 10
	conn, peer := pair(t)
	if _, err := conn.Write(make([]byte, size)); err != nil {
		t.Fatal(err)
	}
	go conn.linger(10*time.Millisecond, 200*time.Millisecond)
	time.Sleep(500 * time.Millisecond)
	_, _ = io.WriteString(peer, "a window update")
	if n, err := io.Copy(io.Discard, peer); n != size || err != nil {
		t.Errorf("the peer got %d bytes of %d, and %v", n, size, err)
	}
}

func TestBoundStallsEndsAWriteThatNobodyReads(t *testing.T) {
	conn, _ := pair(t)
	conn.BoundStalls(100 * time.Millisecond)
	if _, err := conn.Write(make([]byte, 64<<20)); !errors.Is(err, syscall.ETIMEDOUT) {
		t.Errorf("got %v, want ETIMEDOUT", err)
	}
}
