package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/handshake"
)

// handshakeCost is the memory that crypto/tls holds during a handshake, besides what the client has sent.
const handshakeCost = 24 << 10

var (
	// handshakeTimeout is how long a client or a backend has for its TLS handshake. Only a test changes it.
	handshakeTimeout = 10 * time.Second

	handshakeSlots = sync.OnceValue(func() handshake.Slots { return handshake.NewSlots(runtime.GOMAXPROCS(0)) })
)

// terminate runs the client's TLS handshake, which begins with the payload that was read with the preface, and then dials.
// It counts each failure that the client has caused.
func (p *pair) terminate(config *tls.Config) {
	socket := &handshakeSocket{peer: &p.client, unread: p.upload.pending}
	p.upload.pending = nil
	pending, memory := &pendingPreface{pair: p}, pendingCost+handshakeCost
	charge := func(input []byte) {
		memory += len(input)
		p.listener.prefaces.charge(pending, memory)
	}
	p.runHandshake(func() error { return socket.shakeHands(p.ctx, tls.Server, config, charge) }, func(err error) {
		p.listener.prefaces.remove(pending)
		if err == nil {
			p.dial()
			return
		}
		if p.ctx.Err() == nil {
			p.listener.refusals.BadHandshake.Add(1)
		}
		p.refuse(reasonBadHandshake)
	})
}

// originate runs the TLS handshake with the backend that has just been connected. It counts each failure that the backend has caused.
func (p *pair) originate(c *Claim) {
	p.backend.NoDelay()
	socket := &handshakeSocket{peer: &p.backend, claim: c}
	p.runHandshake(func() error { return socket.shakeHands(c.ctx, tls.Client, c.BackendTLS, func([]byte) {}) }, func(err error) {
		if err == nil {
			p.connected()
			return
		}
		if p.ctx.Err() == nil && c.ctx.Err() == nil {
			p.listener.refusals.BadBackendTLS.Add(1)
		}
		p.redial(err)
	})
}

func (p *pair) runHandshake(handshake func() error, then func(error)) {
	p.changed = make(chan struct{}, 1)
	p.setTimer(handshakeTimeout)
	p.inBackground(handshaking, handshake, then)
}

// handshakeSocket lets crypto/tls read and write a peer's socket from a goroutine. It holds the pair's lock
// only for each call, so the handshake's computations do not delay the poller.
type handshakeSocket struct {
	// Conn is nil. A handshake calls only Read and Write.
	net.Conn
	peer *peer
	// claim is the backend's, and is nil in a handshake with the client.
	claim *Claim
	// unread holds what was read with the preface.
	unread []byte
}

// shakeHands gives the peer its TLS session. side is [tls.Server] or [tls.Client], and onRead gets the bytes of each read.
func (h *handshakeSocket) shakeHands(ctx context.Context, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config, onRead func([]byte)) error {
	p := h.peer.pair
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	queued, release := handshakeSlots().Queue(ctx, h, onRead)
	defer release()
	t := &tlsSession{records: records{Conn: queued}}
	t.conn = side(&t.records, config)
	if err := t.conn.Handshake(); err != nil {
		return err
	}
	t.Conn = nil
	p.mu.Lock()
	defer p.mu.Unlock()
	h.peer.tls, h.peer.readable = t, true // crypto/tls may have read the first payload together with the handshake.
	return nil
}

// await waits until the poller sets flag, which says that the peer is readable or writable. The caller holds the pair's
// lock, which is released during the wait.
func (h *handshakeSocket) await(flag *bool) error {
	p := h.peer.pair
	for !*flag {
		if err := p.interruption(h.claim); err != nil {
			return err
		}
		p.mu.Unlock()
		<-p.changed
		p.mu.Lock()
	}
	return nil
}

func (h *handshakeSocket) Read(buf []byte) (n int, err error) {
	if len(h.unread) > 0 {
		n = copy(buf, h.unread)
		h.unread = h.unread[n:]
		return n, nil
	}
	p := h.peer.pair
	p.mu.Lock()
	defer p.mu.Unlock()
	for n == 0 && err == nil {
		if err = h.await(&h.peer.readable); err == nil {
			n, err = h.peer.read(buf)
		}
	}
	if n > 0 {
		return n, nil // The next read finds any EOF again.
	}
	return 0, err
}

func (h *handshakeSocket) Write(buf []byte) (sent int, err error) {
	p := h.peer.pair
	p.mu.Lock()
	defer p.mu.Unlock()
	for sent < len(buf) && err == nil {
		var n int
		if n, err = h.peer.Send(buf[sent:], false); errors.Is(err, unix.EAGAIN) {
			h.peer.writable = false
			err = h.await(&h.peer.writable)
		}
		sent += n
	}
	return sent, err
}
