package relay

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket is a connected TCP or UDP socket.
type socket interface {
	net.Conn
	syscall.Conn
}

// buffer holds the largest datagram.
type buffer [1 << 16]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// receive waits for payload and returns it in a buffer that the caller must put
// back, unless there is an error. It holds none while it waits, since most
// connections are idle most of the time. For TCP, n is 0 at the end.
func receive(raw syscall.RawConn) (buf *buffer, n int, err error) {
	if waitErr := raw.Read(func(fd uintptr) bool {
		buf = buffers.Get().(*buffer)
		if n, err = unix.Read(int(fd), buf[:]); err != nil {
			buffers.Put(buf)
		}
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil {
		err = waitErr
	}
	if err != nil {
		return nil, 0, err
	}
	return buf, n, nil
}

// abort closes s, with a reset if it is TCP. It may be called more than once.
func abort(s socket) {
	if tcp, ok := s.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = s.Close()
}
