package relay

import (
	"cmp"
	"net"
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// udpReplyGrace is how long UDP sessions go on relaying their backends' replies after
// [Listener.Leave].
const udpReplyGrace = 2 * time.Second

// Moving is a TCP connection that is on its way to another process.
type Moving struct {
	// Client and Backend are the descriptors of its sockets.
	Client, Backend int
	Upstream        *Upstream
	// Origin is the client's address from the connection's preface, or zero if there was none. It may differ from the
	// socket's remote address.
	Origin netip.AddrPort
}

// Mover gives a connection to another process. It is called from many goroutines.
type Mover func(Moving) error

// Leave stops accepting on a socket that another process shares. Each relayed TCP connection is
// passed to move as soon as this process buffers none of its bytes. A connection stays if it is
// half closed, if the listener has terminated its TLS, or if move fails. Shutdown or Close must follow.
func (l *Listener) Leave(move Mover) {
	l.move = move
	l.leave()
	l.sessions.wake()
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

// Continue relays a connection that another process has passed to a [Mover]. origin is its [Moving.Origin], and claim
// counts it against its backend. It works after Leave too, but must not be called during Shutdown or Close.
func (l *Listener) Continue(client, backend *net.TCPConn, origin netip.AddrPort, claim *Claim) {
	from, connected := client.RemoteAddr().(*net.TCPAddr)
	clientSocket, backendSocket := take(client), take(backend)
	p := l.newPair(clientSocket, cmp.Or(origin, from.AddrPort()), clientSocket.LocalAddr())
	defer p.mu.Unlock()
	p.backend.Socket, p.origin, p.claim, p.partial = backendSocket, origin, claim, true
	claim.session.Store(&p.session)
	claim.upstream.mu.Lock()
	claim.connected, claim.source = true, backendSocket.LocalAddr()
	claim.upstream.mu.Unlock()
	if !connected || p.poller.watch(&p.client) != nil || p.poller.watch(&p.backend) != nil { // noSocket cannot be watched.
		p.end(true)
		return
	}
	p.start(nil)
}

// take removes a socket from the runtime's poller. If descriptors have run out, it resets the connection and returns noSocket.
func take(conn *net.TCPConn) rawtcp.Socket {
	fd, err := descriptor.Duplicate(conn)
	if err != nil {
		abort(conn)
		return noSocket
	}
	_ = conn.Close() // The socket stays open, under the new descriptor.
	return rawtcp.Socket(fd)
}

// canMove reports whether the pair (a connection's client and backend sockets) can move to another process now. It can
// once Leave was called, if it buffers no payload, holds no TLS session, and neither direction has ended.
func (p *pair) canMove() bool {
	return p.leaving && !p.staying && p.client.tls == nil && !p.upload.holds() && !p.download.holds() && !p.upload.ended && !p.download.ended
}

// move passes the pair to the successor. After a failure, the pair stays in this process.
func (p *pair) move() {
	connection := Moving{Client: int(p.client.Socket), Backend: int(p.backend.Socket), Upstream: p.claim.upstream, Origin: p.origin}
	p.inBackground(moving, func() error { return p.listener.move(connection) }, func(err error) {
		if err != nil {
			p.phase, p.staying = relaying, true
			p.supervise()
			return
		}
		p.poller.unwatch(&p.client)
		p.poller.unwatch(&p.backend)
		p.endWith(passedOn)
		p.end(false)
	})
}
