package cluster

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/rig"
)

// syncProxy is a TCP proxy between a node that asks for flows and the peer that sends them. It records the
// bytes, and does not parse them.
type syncProxy struct {
	t             *testing.T
	host          *lab.Host
	address, peer string

	mu sync.Mutex
	// flowing is closed unless the proxy holds all data back.
	flowing chan struct{}
	// latest is the last connection to have reached the peer.
	latest *proxiedConn
	// refusing is set while new connections are closed at once. replayer, if set, serves the next one.
	refusing bool
	replayer func(net.Conn)
	// edit changes the next thing that the peer sends.
	edit func(piece []byte) (edited []byte, hangUp bool)
}

// proxiedConn is one connection through the proxy, with the bytes that each side has sent.
type proxiedConn struct {
	caller, peer         net.Conn
	fromCaller, fromPeer []byte
}

func newSyncProxy(t *testing.T, host *lab.Host, ip, peer string) *syncProxy {
	t.Helper()
	listener, err := host.Listen("tcp", net.JoinHostPort(ip, "0"))
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	w := &syncProxy{t: t, host: host, address: listener.Addr().String(), peer: peer, flowing: make(chan struct{})}
	w.release()
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go w.serve(caller)
		}
	}()
	return w
}

func (w *syncProxy) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// hold lets nothing pass, not even the end of a connection, until release. What
// was sent meanwhile then arrives late, as it does after a partition.
func (w *syncProxy) hold() { w.locked(func() { w.flowing = make(chan struct{}) }) }

func (w *syncProxy) release() { w.locked(func() { close(w.flowing) }) }

func (w *syncProxy) awaitRelease() {
	var flowing chan struct{}
	w.locked(func() { flowing = w.flowing })
	select {
	case <-flowing:
	case <-w.t.Context().Done():
	}
}

// refuse keeps the caller from making a new connection, until admit.
func (w *syncProxy) refuse() { w.locked(func() { w.refusing = true }) }

func (w *syncProxy) admit() { w.locked(func() { w.refusing = false }) }

func (w *syncProxy) hangUp() { w.locked(func() { w.latest.caller.Close() }) }

// recording returns the bytes that each side has sent on the latest connection.
func (w *syncProxy) recording() (fromCaller, fromPeer []byte) {
	w.locked(func() { fromCaller, fromPeer = slices.Clone(w.latest.fromCaller), slices.Clone(w.latest.fromPeer) })
	return fromCaller, fromPeer
}

// tamper has edit replace the next thing that the peer sends.
func (w *syncProxy) tamper(edit func(piece []byte) (edited []byte, hangUp bool)) {
	w.locked(func() { w.edit = edit })
}

// replay answers the next connection with a recording, and then keeps it open.
func (w *syncProxy) replay(recording []byte) {
	w.locked(func() { w.replayer = func(caller net.Conn) { playTo(caller, recording) } })
}

// playTo sends a recording, and waits until the other side hangs up.
func playTo(conn net.Conn, recording []byte) {
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	_, _ = conn.Write(recording) // The other side may close before the end.
	_, _ = io.Copy(io.Discard, conn)
}

func (w *syncProxy) serve(caller net.Conn) {
	defer caller.Close()
	defer context.AfterFunc(w.t.Context(), func() { caller.Close() })()
	w.awaitRelease()
	var refusing bool
	var replayer func(net.Conn)
	w.locked(func() { refusing, replayer, w.replayer = w.refusing, w.replayer, nil })
	if replayer != nil {
		replayer(caller)
	}
	if refusing || w.t.Context().Err() != nil {
		return
	}
	peer, err := w.host.Dial(w.t.Context(), "tcp", w.peer)
	if err != nil {
		return
	}
	call := &proxiedConn{caller: caller, peer: peer}
	w.locked(func() { w.latest = call })
	go w.relay(peer, caller, func(piece []byte) ([]byte, bool) {
		call.fromCaller = append(call.fromCaller, piece...)
		return piece, false
	})
	w.relay(caller, peer, func(piece []byte) ([]byte, bool) {
		call.fromPeer = append(call.fromPeer, piece...)
		if edit := w.edit; edit != nil {
			w.edit = nil
			return edit(piece)
		}
		return piece, false
	})
}

// relay copies one direction. It calls see with the lock held.
func (w *syncProxy) relay(to, from net.Conn, see func(piece []byte) (edited []byte, hangUp bool)) {
	defer to.Close()
	for buffer := make([]byte, 1<<20); ; {
		n, err := from.Read(buffer)
		w.awaitRelease()
		if err != nil {
			return
		}
		var piece []byte
		var hangUp bool
		w.locked(func() { piece, hangUp = see(buffer[:n]) })
		if _, err := to.Write(piece); err != nil || hangUp {
			return
		}
	}
}

// proxyPeer makes n get a peer's flows through a [syncProxy].
func proxyPeer(n *rig.SiteNode, peer *rig.SiteNode) *syncProxy {
	n.T.Helper()
	w := newSyncProxy(n.T, n.Site.ProxyHost, rig.SiteProxyIP, peer.SyncAddress())
	n.Peers = slices.DeleteFunc(n.Peers, func(address string) bool { return address == peer.SyncAddress() })
	n.Peers = append(n.Peers, w.address)
	return w
}
