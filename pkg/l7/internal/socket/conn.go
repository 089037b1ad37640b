// Package socket runs non-blocking connections, with or without TLS, on an event loop.
//
// Nothing in a [Conn] blocks, and it has no goroutine. Its input is read into a buffer that the whole loop shares, and its
// output is written at the end of the turn, which is one hold of the loop's lock. An idle connection therefore holds no
// buffer.
package socket

import (
	"errors"
	"net"
	"syscall"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// Receiver gets the events of a [Conn]. It is never called from within a method of that Conn.
type Receiver interface {
	// Receive handles input, and returns how many bytes of p it consumed. The rest is offered again, with the
	// next input or after [Conn.Resume]. p is valid only during the call.
	Receive(p []byte) (used int)
	// Ended reports the end of the input. With io.EOF the connection can still send, and the call is repeated after each
	// [Conn.Resume]. With any other error, the connection has closed.
	Ended(err error)
	// Flushed is called after some buffered output has been written.
	Flushed()
}

// transport moves bytes without blocking, and calls [Conn.handle] when it can move more.
type transport interface {
	// read returns errNotReady if there is no input. A short read means that the input is drained.
	read(p []byte) (int, error)
	// write writes as much of p as fits. last says that a half-close follows immediately.
	write(p []byte, last bool) (int, error)
	// rearm makes the transport report its readiness again.
	rearm()
	// unacknowledged counts the bytes that write took, and that the peer is not known to have.
	unacknowledged() int
	// busy reports whether closing now would lose bytes that write has accepted.
	busy() bool
	closeWrite()
	close(reset bool)
}

// errNotReady means that an operation would block. It is a temporary [net.Error], so crypto/tls returns it and remains usable.
const errNotReady = syscall.EAGAIN

// events is a set of readiness flags from a transport.
type events uint8

const (
	readable events = 1 << iota
	writable
	// hungUp means that the peer has half-closed, so EOF follows the readable input.
	hungUp
	// broken means that the peer has reset the connection, or stopped answering.
	broken
)

// Conn is a connection to a client or a backend. Its methods need the loop's lock.
type Conn struct {
	poller    *Poller
	transport transport
	// tls is nil in cleartext.
	tls      *TLS
	receiver Receiver
	onClose  func()

	// in holds the input that the receiver has yet to use.
	in      loop.Queue
	ready   events
	paused  bool
	readErr error

	out loop.Queue
	// taken counts the bytes removed from c.out, and sent counts the bytes that the transport has accepted. They differ under TLS.
	taken, sent int64
	// usual is the size of the last batch of output, used to size the buffer for the next.
	usual int
	// flushDue means that the connection is queued for the poller's flush. blocked means that the transport is full.
	flushDue, blocked bool
	// progressed means that output has been written since the last call of [Receiver.Flushed].
	progressed bool
	writeErr   error

	shutdown shutdown
	closed   bool
}

// Accept takes over a client's connection. secure is its TLS session, or nil for cleartext. The account is charged for the
// connection's buffers. onClose is called at the end of the turn in which the connection closes.
func (p *Poller) Accept(conn net.Conn, secure *TLS, account *loop.Account, onClose func()) (*Conn, error) {
	c, err := p.Adopt(conn, secure)
	if err == nil {
		c.onClose = onClose
		c.Charge(account)
	}
	return c, err
}

// Adopt takes over a backend's connection. secure is its TLS session, or nil for cleartext. If Adopt fails, it closes conn.
// [Conn.SetReceiver] must follow in the same turn.
func (p *Poller) Adopt(conn net.Conn, secure *TLS) (c *Conn, err error) {
	c = &Conn{poller: p, tls: secure, receiver: discard{}}
	fd, err := rawtcp.Take(conn)
	switch {
	case err == nil:
		c.transport, err = p.register(c, fd)
	case errors.Is(err, rawtcp.ErrNotTCP):
		c.transport, err = newConnAdapter(c, conn), nil
	}
	if err != nil {
		return nil, err
	}
	if secure != nil {
		secure.detach()
	}
	// The TLS handshake or the L4 tier may have read bytes that it did not use. epoll will not report those, so deliver them
	// without waiting for an event.
	if ahead := rawtcp.Unread(conn); secure != nil || len(ahead) > 0 {
		p.loop.Later(func() { c.deliver(reading{data: ahead}) })
	}
	return c, nil
}

// SetReceiver sets the receiver of the connection's events.
func (c *Conn) SetReceiver(r Receiver) { c.receiver = r }

// Charge moves the cost of the connection's buffers to an account, which may be nil.
func (c *Conn) Charge(account *loop.Account) {
	c.in.Charge(account)
	c.out.Charge(account)
	if c.tls != nil {
		c.tls.charge(account)
	}
}

// HasTLS reports whether the connection uses TLS.
func (c *Conn) HasTLS() bool { return c.tls != nil }

// SeesResets reports whether the transport can detect a TCP reset that arrives after EOF.
func (c *Conn) SeesResets() bool {
	_, isTCP := c.transport.(*tcpSocket)
	return isTCP
}

// isClient reports whether the connection faces a client rather than a backend.
func (c *Conn) isClient() bool { return c.onClose != nil }

func (c *Conn) handle(e events) {
	c.ready |= e
	if e&writable != 0 && c.blocked {
		c.blocked = false
		c.flushLater()
	}
	if e&broken != 0 && !c.awaitsLastInput() {
		c.fail(syscall.ECONNRESET)
	}
	c.read()
}

// awaitsLastInput reports whether a connection that was reset should be read to its end before it is closed, since a backend
// may have sent a response before its reset. It is false for a client connection that is paused: that client's unread input
// is dropped, so that its requests are cancelled at once.
func (c *Conn) awaitsLastInput() bool {
	return c.readErr == nil && (!c.isClient() || !c.paused)
}

// discard is the Receiver of a connection that is closing.
type discard struct{}

func (discard) Receive(p []byte) int { return len(p) }
func (discard) Ended(error)          {}
func (discard) Flushed()             {}
