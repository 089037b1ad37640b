package socket

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"
)

// maxTurn is how long a handshake may keep its slot. Only a callback that waits takes so long, such
// as one that orders a certificate.
const maxTurn = 250 * time.Millisecond

// Handshakes has TLS handshakes compute in turns, each after the open connections that are ready. A
// signature takes a millisecond or more, and those would otherwise wait behind all that are due.
type Handshakes chan struct{}

// NewHandshakes returns a slot for each processor.
func NewHandshakes(processors int) Handshakes {
	pollEvent() // now, before descriptors can run short
	return make(Handshakes, processors)
}

// Accept shakes hands as a server. It gives up when ctx ends. Each read is shown to onRead.
func (h Handshakes) Accept(ctx context.Context, conn net.Conn, config *tls.Config, onRead func([]byte)) (*TLS, error) {
	queued := &queuedConn{Conn: conn, ctx: ctx, slots: h, onRead: onRead, release: func() {}}
	defer func() { queued.release() }()
	secure := newTLS(queued, config, tls.Server)
	return secure, secure.conn.Handshake()
}

// Connect shakes hands as a client.
func Connect(ctx context.Context, conn net.Conn, config *tls.Config) (*TLS, error) {
	secure := newTLS(conn, config, tls.Client)
	return secure, secure.conn.HandshakeContext(ctx)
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
// stalls holds none.
type queuedConn struct {
	net.Conn
	ctx     context.Context
	slots   Handshakes
	onRead  func([]byte)
	release func()
}

func (c *queuedConn) Read(p []byte) (n int, err error) {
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
	c.release()
	return c.Conn.Write(p)
}
