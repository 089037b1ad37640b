package relay

import (
	"net/netip"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/internal/sleep"
)

// noSocket stands for a socket that is not open, or is no longer the pair's.
const noSocket rawtcp.Socket = -1

// phase says what a pair is doing. A pair usually goes from readingPreface, if it has a preface, through picked, dialling
// and relaying to over. A failed dial leads back to picked.
type phase uint8

const (
	readingPreface phase = iota
	// picked means that the picker has answered, and the pair has yet to act on that answer.
	picked
	dialling
	relaying
	over

	// The phases below are for work that may block. A goroutine does it, and the poller only records the sockets' events.

	// handshaking is the TLS handshake with the client before a dial, or with the backend after it.
	handshaking
	// reclaiming is the search for a descriptor for a dial that has found none.
	reclaiming
	// moving is the transfer to another process.
	moving
)

// pair is the client's and the backend's socket of one proxied TCP connection. It has no goroutine. A poller, which is an
// epoll loop that many pairs share, calls step after an event, or [pair.advance] if the pair is relaying. The pair's timer
// and [session.wake] call step too. The poller waits for mu, so no holder of mu may block.
//
// The caller of each method holds mu, unless the method's comment says otherwise.
type pair struct {
	session
	listener *Listener
	poller   *poller
	// inTurn is set while the poller holds mu for the rest of its turn. Only the poller's goroutine uses it.
	inTurn bool

	mu               sync.Mutex
	phase            phase
	client, backend  peer
	upload, download stream
	// timer causes a step at deadline. It is nil until the first wait.
	timer    *time.Timer
	deadline time.Time

	// server is the address that the client connected to, or the one that its preface names.
	server netip.AddrPort
	// origin is the client's address from the connection's preface, or zero if there was none.
	origin netip.AddrPort
	limit  descriptor.Limit
	// preface is nil unless the pair is reading one.
	preface *prefaceReader
	choice  backendChoice
	// changed wakes the goroutine that runs a TLS handshake. It is nil before the first one.
	changed chan struct{}

	// noDelayLater and keepAliveLater are set while the backend's socket has yet to get [rawtcp.Socket.NoDelay] and
	// [rawtcp.Socket.KeepAlive].
	noDelayLater, keepAliveLater bool
	// aborted is set if both sides are to be reset.
	aborted bool
	// leaving is set if the pair is to move to another process, and staying once that has failed.
	leaving, staying bool
}

// newPair begins the session of a client's socket, and returns its pair with mu held.
func (l *Listener) newPair(client rawtcp.Socket, from, to netip.AddrPort) *pair {
	p := &pair{listener: l, poller: l.pollers.next(), server: to}
	p.client, p.backend = peer{Socket: client, pair: p}, peer{Socket: noSocket, pair: p}
	p.upload, p.download = stream{src: &p.client, dst: &p.backend, way: toBackend}, stream{src: &p.backend, dst: &p.client, way: toClient}
	p.session.client, p.local, p.recheck = from, to.Addr(), p.lockAndStep
	p.mu.Lock()
	l.work.Add(1)
	l.sessions.begin(&p.session)
	return p
}

// step does what has become possible or necessary. A needless call does no harm.
func (p *pair) step() {
	switch p.phase {
	case readingPreface:
		p.readPreface()
	case picked:
		p.open()
	case dialling:
		p.checkDial()
	case relaying:
		p.supervise()
	case handshaking:
		sleep.Wake(p.changed)
	case over, reclaiming, moving:
	}
}

// lockAndStep is step for a caller that does not hold mu.
func (p *pair) lockAndStep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.step()
}

// inBackground puts the pair in a phase for as long as work, which may block, runs without mu. It passes the result to then, with mu held.
func (p *pair) inBackground(during phase, work func() error, then func(error)) {
	p.phase = during
	p.listener.work.Go(func() {
		err := work()
		p.mu.Lock()
		defer p.mu.Unlock()
		then(err)
	})
}

// setTimer causes a step after d, in place of any that an earlier call asked for.
func (p *pair) setTimer(d time.Duration) {
	if p.deadline = time.Now().Add(d); p.timer == nil {
		p.timer = time.AfterFunc(d, p.recheck)
	} else {
		p.timer.Reset(d)
	}
}

func (p *pair) isDue() bool { return time.Until(p.deadline) <= 0 }

// refuse resets a client that has reached no backend. The reason may be empty.
func (p *pair) refuse(reason string) {
	p.endFor(refused, reason)
	p.end(true)
}

// end closes the pair's sockets, with resets if abort is set, and ends its session.
func (p *pair) end(abort bool) {
	if abort {
		p.endFor(resetByLBD, reasonSocketError) // This has no effect if an ending was noted earlier, as it is for every other cause.
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	p.phase = over
	p.close(&p.client, abort)
	p.close(&p.backend, abort)
	p.empty(&p.upload)
	p.empty(&p.download)
	p.choice.release()
	p.listener.sessions.end(&p.session)
	p.listener.work.Done()
}

// close closes one of the pair's sockets, if it is open.
func (p *pair) close(s *peer, abort bool) {
	if s.Socket != noSocket {
		p.poller.forget(s)
		s.Close(abort)
		s.Socket = noSocket
	}
}
