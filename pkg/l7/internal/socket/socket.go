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
}

// New wraps a connection that has no TLS yet.
func New(raw net.Conn) *Conn { return &Conn{Conn: raw, Raw: raw} }

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.Unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.Unread)
	c.Unread = c.Unread[n:]
	return n, nil
}

// CloseWrite ends what this side sends.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// Interrupt makes reads fail, a blocked one too.
func (c *Conn) Interrupt() { _ = c.SetReadDeadline(time.Unix(1, 0)) }

// Sever closes at once. Unlike Close under TLS, it never blocks.
func (c *Conn) Sever() { _ = c.Raw.Close() }

// Linger closes once the peer has had time to read what it was sent. Closing with
// input unread would send a TCP reset, which can destroy that.
func (c *Conn) Linger() {
	defer c.Sever()
	if c.CloseWrite() != nil {
		return
	}
	for range maxLinger / lingerStep {
		_ = c.Raw.SetReadDeadline(time.Now().Add(lingerStep))
		_, err := io.Copy(io.Discard, c.Raw)
		if info := c.info(); !errors.Is(err, os.ErrDeadlineExceeded) || info == nil || info.Unacked+info.Notsent_bytes == 0 {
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
	tcp, ok := c.Raw.(syscall.Conn)
	if !ok {
		return nil
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if got, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				info = got
			}
		})
	}
	return info
}
