package socket

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

// maxTurn is how long a handshake may keep its slot. Only a callback that waits takes so long, such
// as one that orders a certificate.
const maxTurn = 250 * time.Millisecond

// maxUndelivered bounds what a client may send after its handshake with no data in it. That is over
// two whole records. crypto/tls would gather 256 KiB of an unfinished message, and for any length of time.
const maxUndelivered = 40 << 10

var errUndelivered = errors.New("the client sends TLS records that carry no data")

// Handshakes has TLS handshakes compute in turns, each after the open connections that are ready. A
// signature takes a millisecond or more, and those would otherwise wait behind all that are due.
type Handshakes chan struct{}

// NewHandshakes returns a slot for each processor.
func NewHandshakes(processors int) Handshakes {
	pollEvent() // now, before descriptors can run short
	return make(Handshakes, processors)
}

// Accept shakes hands as a server, and puts TLS in c.Conn. It gives up when ctx ends. Each read is
// shown to onRead.
func (h Handshakes) Accept(ctx context.Context, c *Conn, config *tls.Config, onRead func([]byte)) (*tls.Conn, error) {
	queued := &queuedConn{Conn: c.ForTLS(), ctx: ctx, slots: h, onRead: onRead, release: func() {}}
	secure := tls.Server(queued, config)
	c.Conn = secure
	err := secure.Handshake()
	queued.release()
	*queued = queuedConn{Conn: queued.Conn, undelivered: &c.undelivered}
	return secure, err
}

// Run calls f in a slot, for work that goes with a handshake.
func (h Handshakes) Run(ctx context.Context, f func()) error {
	release, err := h.acquire(ctx)
	if err == nil {
		defer release()
		f()
	}
	return err
}

func (h Handshakes) acquire(ctx context.Context) (release func(), err error) {
	select {
	case h <- struct{}{}:
	case <-ctx.Done():
		return func() {}, ctx.Err()
	}
	free := sync.OnceFunc(func() { <-h })
	awaitPoll()
	overdue := time.AfterFunc(maxTurn, free)
	return func() {
		overdue.Stop()
		free()
	}, nil
}

// queuedConn holds a slot from each read of a handshake until the next read or write, so a client that
// stalls holds none. After the handshake it only counts what it reads.
type queuedConn struct {
	net.Conn
	ctx     context.Context
	slots   Handshakes
	onRead  func([]byte)
	release func()
	// undelivered is nil until the handshake is over.
	undelivered *int
}

func (c *queuedConn) Read(p []byte) (n int, err error) {
	if c.undelivered != nil {
		if *c.undelivered > maxUndelivered {
			return 0, errUndelivered
		}
		n, err = c.Conn.Read(p)
		*c.undelivered += n
		return n, err
	}
	c.release()
	if n, err = c.Conn.Read(p); err != nil {
		return n, err
	}
	c.onRead(p[:n])
	if c.release, err = c.slots.acquire(c.ctx); err != nil {
		return 0, err
	}
	return n, nil
}

func (c *queuedConn) Write(p []byte) (int, error) {
	if c.undelivered == nil {
		c.release()
	}
	return c.Conn.Write(p)
}
