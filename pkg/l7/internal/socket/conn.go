// Package socket runs connections, with or without TLS, in the turns of a loop.
//
// Nothing in a [Conn] blocks, and it has no goroutine. Its input is read into a buffer that the
// whole loop shares, and its output leaves at the end of the turn. So an idle one holds no buffer.
package socket

import (
	"errors"
	"net"
	"syscall"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// Receiver hears what happens on a [Conn]. It is never called from within a method of that Conn.
type Receiver interface {
	// Receive returns how much of p it has used. The rest is offered again, with the next input
	// or after [Conn.Resume]. p is only lent for the call.
	Receive(p []byte) (used int)
	// Ended with io.EOF says that no more input will come, and is repeated after each Resume.
	// With any other error, the connection has closed.
	Ended(err error)
	// Flushed says that output has left.
	Flushed()
}

// transport moves bytes without blocking, and calls [Conn.handle] when it can move more.
type transport interface {
	// read returns errNotReady if it has nothing. It fills p unless it has no more.
	read(p []byte) (int, error)
	// write takes as much as it has room for. With last, the end of the output follows at once.
	write(p []byte, last bool) (int, error)
	// rearm has it report once more what it is ready for.
	rearm()
	// unacknowledged counts the bytes that write took, and that the peer is not known to have.
	unacknowledged() int
	// busy reports whether a close would lose some of those.
	busy() bool
	closeWrite()
	close(reset bool)
}

// errNotReady is a temporary [net.Error], which crypto/tls passes on and survives.
const errNotReady = syscall.EAGAIN

// events is what a transport has become ready for.
type events uint8

const (
	readable events = 1 << iota
	writable
	// hungUp means that the input ends after what is readable.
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
	// taken counts the bytes that have left out, and sent those that the transport has taken.
	// They differ under TLS.
	taken, sent int64
	// usual is the size of the last batch of output, which the next is likely to have too.
	usual int
	// flushDue means that the poller will flush it, and blocked that the transport is full.
	flushDue, blocked bool
	writeErr          error

	shutdown shutdown
	closed   bool
}

// Accept takes over a client's connection, and secure unless that is nil. The account is charged
// for its buffers. onClose is called at the end of the turn in which it closes.
func (p *Poller) Accept(conn net.Conn, secure *TLS, account *loop.Account, onClose func()) (*Conn, error) {
	c, err := p.Adopt(conn, secure)
	if err == nil {
		c.onClose = onClose
		c.Charge(account)
	}
	return c, err
}

// Adopt takes over a backend's connection, and secure unless that is nil. It closes conn if it
// fails. [Conn.SetReceiver] must follow in the same turn.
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
		p.loop.Later(func() { c.deliver(reading{}) }) // The handshake may have read ahead.
	}
	return c, nil
}

// SetReceiver says who hears of the connection from now on.
func (c *Conn) SetReceiver(r Receiver) { c.receiver = r }

// Charge moves the cost of its buffers to an account, which may be nil.
func (c *Conn) Charge(account *loop.Account) {
	c.in.Charge(account)
	c.out.Charge(account)
	if c.tls != nil {
		c.tls.charge(account)
	}
}

// HasTLS reports whether it was adopted with that.
func (c *Conn) HasTLS() bool { return c.tls != nil }

// SeesResets reports whether it hears of a reset that comes after the end of the input.
func (c *Conn) SeesResets() bool {
	_, isTCP := c.transport.(*tcpSocket)
	return isTCP
}

// isClient tells which side of the proxy it is on.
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

// awaitsLastInput reports whether to read a reset connection to its end before it is closed. A backend may have
// answered before its reset. A paused client's input is dropped, so that its requests stop at once.
func (c *Conn) awaitsLastInput() bool {
	return c.readErr == nil && (!c.isClient() || !c.paused)
}

// discard is the Receiver of a connection that is closing.
type discard struct{}

func (discard) Receive(p []byte) int { return len(p) }
func (discard) Ended(error)          {}
func (discard) Flushed()             {}
