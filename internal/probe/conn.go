package probe

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// tcpConn is the connection of one probe. Unlike a [net.TCPConn], it can be used before its handshake has ended and after that has
// failed. It also makes raw system calls, which keeps the runtime from waking another thread during each call that sends a packet.
type tcpConn struct {
	*os.File
	raw           syscall.RawConn
	local, remote netip.AddrPort
	// unacknowledged is set while input may be waiting for a delayed ACK.
	unacknowledged bool
}

func newTCPConn(socket rawtcp.Socket, remote netip.AddrPort) *tcpConn {
	c := &tcpConn{File: os.NewFile(uintptr(socket), "tcp"), local: socket.LocalAddr(), remote: remote}
	c.raw, _ = c.SyscallConn() // It fails only for a nil file.
	return c
}

func (c *tcpConn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *tcpConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

func (c *tcpConn) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	interrupted := c.raw.Read(func(fd uintptr) bool {
		n, err = rawtcp.Socket(fd).Receive(p)
		wait := errors.Is(err, unix.EAGAIN)
		if wait && c.unacknowledged {
			rawtcp.Socket(fd).NoDelay() // A backend that uses Nagle's algorithm holds back the rest until then.
		}
		c.unacknowledged = n > 0
		return !wait
	})
	switch {
	case interrupted != nil:
		return 0, interrupted
	case n == 0 && err == nil:
		return 0, io.EOF
	}
	return n, err
}

func (c *tcpConn) Write(p []byte) (n int, err error) {
	interrupted := c.raw.Write(func(fd uintptr) bool {
		for err = nil; n < len(p) && err == nil; {
			var sent int
			sent, err = rawtcp.Socket(fd).Send(p[n:], false)
			n += sent
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if interrupted != nil {
		return n, interrupted
	}
	return n, err
}

// resetOnClose makes Close send a reset. That is one packet in place of up to three, and leaves neither end in TIME-WAIT.
func (c *tcpConn) resetOnClose() {
	_ = c.raw.Control(func(fd uintptr) { rawtcp.Socket(fd).ResetOnClose() }) // It fails only for a closed connection.
}
