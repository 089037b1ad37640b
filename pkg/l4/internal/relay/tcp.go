package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// finalWriteTimeout is how long one side gets to read what the other sent before its connection
// broke.
const finalWriteTimeout = time.Second

// finalAcceptTimeout is how long a shutdown goes on accepting if the queue never empties.
const finalAcceptTimeout = 5 * time.Second

// Listen starts to relay TCP connections. Each side sees the other's half-close
// as a half-close, and its reset as a reset.
func Listen(config Config) (*Listener, error) {
	var ln net.Listener
	var err error
	if config.Socket != nil {
		ln, err = net.FileListener(config.Socket)
	} else {
		ln, err = listenConfig(freebind).Listen(context.Background(), inFamily("tcp", config.Address), config.Address.String())
	}
	if err != nil {
		return nil, explain(err)
	}
	tcp, ok := ln.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(errors.New("the inherited socket is not for TCP"), ln.Close())
	}
	raw, err := rawtcp.NewListener(tcp)
	if err != nil {
		return nil, err
	}
	return newListener(config, raw, tcp.Addr().(*net.TCPAddr).AddrPort(), func(l *Listener) { l.accept(raw) }), nil
}

func (l *Listener) accept(ln *rawtcp.Listener) {
	for {
		client, err := ln.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			if !descriptor.Spent(err) || !l.ports.reclaim() {
				l.reportShortage(err)
				time.Sleep(errorPause)
			}
		case l.reportShortage(l.admitClient(client)):
			l.refusals.NoDescriptor.Add(1)
			client.Abort()
		default:
			l.dispatch(client)
		}
	}
}

// admitClient fails if a new client's descriptor is within the process's reserve. If evicting one-shot UDP
// sessions frees some descriptors, the client may use the share that is reserved for backends.
func (l *Listener) admitClient(client *rawtcp.Conn) error {
	err := descriptor.AdmitNumber(client.Descriptor(), false)
	if !descriptor.Spent(err) || !l.ports.reclaim() {
		return err
	}
	return descriptor.AdmitNumber(client.Descriptor(), true)
}

// awaitEmptyQueue waits until the accept queue is empty, because closing the socket would reset the connections in it.
func (l *Listener) awaitEmptyQueue(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, finalAcceptTimeout)
	defer cancel()
	for ctx.Err() == nil && l.hasQueue() {
		time.Sleep(time.Millisecond)
	}
}

func (l *Listener) hasQueue() bool {
	// For a listening socket, Unacked is the length of the accept queue. A closed socket returns an error.
	info, err := tcpInfo(l.socket)
	return err == nil && info.Unacked > 0
}

// dispatch denies, diverts or relays a new connection, as the picker decides.
func (l *Listener) dispatch(client *rawtcp.Conn) {
	from := client.RemoteAddr().(*net.TCPAddr).AddrPort()
	switch claim := l.picker.Pick(from, nil); {
	case claim == Denied:
		client.Abort()
	case claim != nil && claim.divert != nil:
		l.diverted.begin()
		claim.divert(client, l.diverted.done)
	default:
		l.work.Go(func() { l.serve(client, from, claim) })
	}
}

func (l *Listener) serve(accepted *rawtcp.Conn, from netip.AddrPort, claim *Claim) {
	client, err := accepted.TCP()
	if err != nil {
		if l.reportShortage(err) {
			l.refusals.NoDescriptor.Add(1)
		}
		if claim != nil {
			claim.release()
		}
		return
	}
	s := l.sessions.begin(from)
	defer l.sessions.end(s)
	backend, err := l.connect(s, "tcp", claim, nil)
	if err != nil {
		if descriptor.Spent(err) {
			l.refusals.NoDescriptor.Add(1)
		}
		abort(client)
		return
	}
	l.newPair(s, client, backend.(*net.TCPConn)).run()
}

func (l *Listener) newPair(s *session, client, backend *net.TCPConn) *pair {
	return &pair{session: s, listener: l, client: peer{TCPConn: client}, backend: peer{TCPConn: backend}}
}

// pair is the two connections of a TCP session.
type pair struct {
	*session
	listener        *Listener
	client, backend peer
	guard           moveGuard
	// broken says that a write failed, so the session must end with a reset.
	broken atomic.Bool
}

type peer struct {
	*net.TCPConn
	// finished says that this peer has been sent a FIN.
	finished atomic.Bool
}

// run relays until both directions have ended, and closes both connections.
func (p *pair) run() {
	aborted := make(chan struct{})
	stop := context.AfterFunc(p.claim.ctx, func() {
		defer close(aborted)
		p.abort()
	})
	defer context.AfterFunc(p.listener.left, p.tryToMove)()
	defer p.watchPeers(p.listener.peerTimeout)()
	var upload sync.WaitGroup
	upload.Go(func() { p.relay(&p.backend, &p.client, toBackend) })
	p.relay(&p.client, &p.backend, toClient)
	upload.Wait()
	if !stop() {
		<-aborted // A second Close would return before the first had sent its reset.
	} else if p.broken.Load() {
		p.abort()
	}
	_ = p.client.Close()
	_ = p.backend.Close()
}

// abort resets both sides, unless the connection has moved to another process.
func (p *pair) abort() {
	if p.guard.hold() {
		abort(p.client.TCPConn)
		abort(p.backend.TCPConn)
	}
}

// relay copies one direction until it ends, and passes on whether that was a FIN or a reset. It
// returns with the guard held, so that a half-closed connection never moves.
func (p *pair) relay(dst, src *peer, way direction) {
	raw, err := src.SyscallConn()
	if err != nil {
		p.abort()
		return
	}
	for {
		buf, n, err := receive(raw, &p.guard, p.tryToMove)
		if err != nil {
			p.abort()
			return
		}
		if n == 0 {
			buffers.Put(buf)
			p.finish(dst, src, raw)
			return
		}
		p.record(way, n)
		_, err = dst.Write(buf[:n])
		buffers.Put(buf)
		if err != nil {
			p.fail(src)
			return
		}
		p.guard.release()
		p.tryToMove()
	}
}

// finish handles EOF from src, and normally passes it on as a FIN. The kernel reports a reset only once, so if a write to src got
// the error, the read sees EOF instead. finish then resets both sides, since a FIN would make a truncated stream look complete.
func (p *pair) finish(dst, src *peer, raw syscall.RawConn) {
	if !isConnected(raw) && !src.finished.Load() {
		p.abort()
		return
	}
	dst.finished.Store(true)
	if err := dst.CloseWrite(); err != nil {
		p.fail(src)
	}
}

// fail records that survivor's payload can no longer be delivered. The reset is delayed until the other
// direction ends, since that direction may still hold a response which explains the failure.
func (p *pair) fail(survivor *peer) {
	p.broken.Store(true)
	_ = survivor.SetWriteDeadline(time.Now().Add(finalWriteTimeout))
}

// isConnected reports whether a socket still has a peer. It is false after a reset, and after both sides have sent FIN.
func isConnected(raw syscall.RawConn) bool {
	var err error
	return raw.Control(func(fd uintptr) { _, err = unix.Getpeername(int(fd)) }) == nil && err == nil
}
