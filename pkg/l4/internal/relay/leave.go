package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

// lastReplies is how long the UDP sessions of a listener that has left go on
// relaying what their backends answer.
const lastReplies = 2 * time.Second

var errMoved = errors.New("another process relays the connection")

// Mover gives another process the two sockets of a connection to an upstream. It
// is called from many goroutines.
type Mover func(client, backend *net.TCPConn, upstream netip.AddrPort) error

// Leave stops taking from a socket that another process shares. Each relayed TCP
// connection goes to move as soon as none of its bytes are in this process. One that
// is half closed, or that move refuses, stays. Shutdown or Close must follow.
func (l *Listener) Leave(move Mover) {
	l.move = move
	l.leave()
	udp, ok := l.socket.(*net.UDPConn)
	if !ok {
		_ = l.socket.Close() // It fails only if closed already.
		return
	}
	_ = udp.SetReadDeadline(time.Now()) // Replies may still need the socket.
	time.AfterFunc(lastReplies, l.sessions.close)
}

// Refuse resets a connection that another process has passed to a [Mover].
func Refuse(client, backend *net.TCPConn) {
	abort(client)
	abort(backend)
}

// Continue relays one instead. It works after Leave too, but must not be called
// during Shutdown or Close.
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

// grip keeps a connection from moving while this process holds bytes of it, or
// has begun to end it. A nil grip always holds.
type grip struct {
	mu           sync.RWMutex
	tried, moved bool
}

// hold reports false, and holds nothing, once the connection has moved.
func (g *grip) hold() bool {
	if g == nil {
		return true
	}
	if g.mu.RLock(); g.moved {
		g.mu.RUnlock()
		return false
	}
	return true
}

func (g *grip) release() {
	if g != nil {
		g.mu.RUnlock()
	}
}

// tryToMove does nothing while the grip is held, so each release must be followed
// by another call.
func (p *pair) tryToMove() {
	g := &p.grip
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
		// Deadlines are this process's own. They wake both directions.
		_ = p.client.SetReadDeadline(time.Now())
		_ = p.backend.SetReadDeadline(time.Now())
	}
}
