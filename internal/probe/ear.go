package probe

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

// ear notes the signs of life that one probe draws, beneath TLS and whatever
// protocol is spoken.
type ear struct {
	mu    sync.Mutex
	first func(time.Time) // called for the first sign, then nil
	last  time.Time
}

// notice takes the result of a system call. Any byte, a close and a reset all
// come from the backend.
func (e *ear) notice(received int, err error) {
	if received > 0 || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) ||
		errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNREFUSED) {
		e.hear()
	}
}

func (e *ear) hear() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.last = time.Now()
	if e.first != nil {
		e.first(e.last)
		e.first = nil
	}
}

// finish returns the time of the last sign, or zero. None is reported after it.
func (e *ear) finish() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.first = nil
	return e.last
}

// overheardConn is a connection that an ear listens to.
type overheardConn struct {
	net.Conn
	ear *ear
}

func (c *overheardConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.ear.notice(n, err)
	return n, err
}

func (c *overheardConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.ear.notice(0, err)
	return n, err
}
