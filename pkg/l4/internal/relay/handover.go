package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

// udpReplyGrace is how long UDP sessions go on relaying their backends' replies after
// [Listener.Leave].
const udpReplyGrace = 2 * time.Second

var errMoved = errors.New("another process relays the connection")

// Mover gives another process the two sockets of a connection to an upstream. It
// is called from many goroutines.
type Mover func(client, backend *net.TCPConn, upstream netip.AddrPort) error

// Leave stops accepting on a socket that another process shares. Each relayed TCP connection is
// passed to move as soon as this process buffers none of its bytes. A connection stays if it is
// half closed, or if move fails. Shutdown or Close must follow.
func (l *Listener) Leave(move Mover) {
	l.move = move
	l.leave()
	udp, ok := l.socket.(*net.UDPConn)
	if !ok {
		_ = l.socket.Close() // It fails only if closed already.
		return
	}
	_ = udp.SetReadDeadline(time.Now()) // Replies may still need the socket.
	time.AfterFunc(udpReplyGrace, l.sessions.close)
}

// Refuse resets a connection that another process has passed to a [Mover].
func Refuse(client, backend *net.TCPConn) {
	abort(client)
	abort(backend)
}

// Continue relays a connection that another process has passed to a [Mover]. It works after Leave
// too, but must not be called during Shutdown or Close.
func (l *Listener) Continue(client, backend *net.TCPConn, claim *Claim) {
	from, connected := client.RemoteAddr().(*net.TCPAddr)
	if !connected {
		Refuse(client, backend)
		claim.release()
		return
	}
	s := l.sessions.begin(from.AddrPort())
	s.claim = claim
	claim.session.Store(s)
	claim.upstream.mu.Lock()
	claim.connected = true
	claim.upstream.mu.Unlock()
	context.AfterFunc(s.ctx, claim.cancel)
	s.touch()
	l.work.Go(func() {
		defer l.sessions.end(s)
		l.newPair(s, client, backend).run()
	})
}

// moveGuard keeps a connection from moving to another process while this one buffers bytes of it,
// or has begun to end it. UDP uses a nil guard, which never blocks.
type moveGuard struct {
	mu           sync.RWMutex
	tried, moved bool
}

// hold takes the guard and returns true, unless the connection has already moved.
func (g *moveGuard) hold() bool {
	if g == nil {
		return true
	}
	if g.mu.RLock(); g.moved {
		g.mu.RUnlock()
		return false
	}
	return true
}

func (g *moveGuard) release() {
	if g != nil {
		g.mu.RUnlock()
	}
}

// tryToMove passes the connection to the successor if Leave has been called. It does nothing while the guard is
// held, so it must be called again after each release.
func (p *pair) tryToMove() {
	g := &p.guard
	if p.listener.left.Err() == nil || !g.mu.TryLock() {
		return
	}
	if !g.tried {
		g.tried = true
		g.moved = p.listener.move(p.client.TCPConn, p.backend.TCPConn, p.claim.upstream.Address) == nil
	}
	moved := g.moved
	g.mu.Unlock()
	if moved {
		// This wakes both directions. A deadline does not affect the other process.
		_ = p.client.SetReadDeadline(time.Now())
		_ = p.backend.SetReadDeadline(time.Now())
	}
}
