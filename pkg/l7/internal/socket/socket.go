// Package socket gives connections, with or without TLS, the few abilities that
// the codecs need beyond net.Conn.
package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// LastStall is how long a connection that is closing waits for a peer that does not read.
	LastStall = 5 * time.Minute
	// Once the peer has everything, it may be silent for lingerStep, and go on sending for maxLinger.
	lingerStep = 500 * time.Millisecond
	maxLinger  = 30 * time.Second
)

// Conn is a connection to a client or a backend.
type Conn struct {
	// Conn is Raw, or TLS over it.
	net.Conn
	Raw net.Conn
	// Unread is what Read returns first.
	Unread []byte
	// records is nil without TLS.
	records *records
	// undelivered counts what a server's TLS has read since it last returned data.
	undelivered int
}

// New wraps a connection that has no TLS yet.
func New(raw net.Conn) *Conn { return &Conn{Conn: raw, Raw: raw} }

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.Unread) == 0 {
		n, err := c.Conn.Read(p)
		if n > 0 {
			c.undelivered = 0
		}
		return n, err
	}
	n := copy(p, c.Unread)
	c.Unread = c.Unread[n:]
	return n, nil
}

type halfCloser interface{ CloseWrite() error }

// CloseWrite ends what this side sends.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(halfCloser); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// Interrupt makes reads fail, a blocked one too.
func (c *Conn) Interrupt() { _ = c.SetReadDeadline(time.Unix(1, 0)) }

// Sever closes at once. Unlike Close under TLS, it never blocks.
func (c *Conn) Sever() { _ = c.Raw.Close() }

// Abort closes with a TCP reset, which the peer cannot take for the end of a message.
func (c *Conn) Abort() {
	if tcp, ok := c.Raw.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.Sever()
}

// BoundStalls ends the connection if the peer takes none of its data for so long.
// Only TCP can tell, so any other gets that long in all.
func (c *Conn) BoundStalls(d time.Duration) {
	bounded := c.control(func(fd int) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(d.Milliseconds()))
	})
	if !bounded {
		_ = c.SetWriteDeadline(time.Now().Add(d))
	}
}

// Linger closes once the peer has had time to read what it was sent. Input after
// the close would draw a TCP reset, which can destroy that.
func (c *Conn) Linger() { c.linger(lingerStep, maxLinger) }

func (c *Conn) linger(step, limit time.Duration) {
	defer c.Sever()
	c.BoundStalls(LastStall)
	_ = c.CloseWrite() // TLS gives up on its last word if the socket stays full
	if half, ok := c.Raw.(halfCloser); ok {
		_ = half.CloseWrite()
	}
	for delivered := time.Now(); time.Since(delivered) < limit; {
		_ = c.Raw.SetReadDeadline(time.Now().Add(step))
		n, err := io.Copy(io.Discard, c.Raw)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if info := c.info(); info != nil && info.Unacked+info.Notsent_bytes > 0 {
			delivered = time.Now()
		} else if n == 0 {
			return
		}
	}
}

// Acked counts the bytes that the peer's kernel has confirmed, if that can be known.
func (c *Conn) Acked() (n uint64, known bool) {
	if info := c.info(); info != nil {
		return info.Bytes_acked, info.Bytes_acked > 0
	}
	return 0, false
}

// info is nil for anything but an open TCP socket.
func (c *Conn) info() (info *unix.TCPInfo) {
	known := c.control(func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	if !known {
		return nil
	}
	return info
}

// control reports whether there is a socket, and f succeeded on it.
func (c *Conn) control(f func(fd int) error) (ok bool) {
	if socket, is := c.Raw.(syscall.Conn); is {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { ok = f(int(fd)) == nil })
		}
	}
	return ok
}
