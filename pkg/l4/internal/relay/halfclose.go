package relay

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// defaultPeerTimeout is longer than a live peer is ever silent. A live peer answers package net's keep-alives
// every 15 s or, if its window is closed, the kernel's window probes every 120 s.
const defaultPeerTimeout = 160 * time.Second

// watchPeers resets a half-closed connection once either peer has acknowledged nothing
// for timeout. It returns the function that ends the watch.
//
// TCP keep-alives are not enough: none is sent while a FIN or payload is unacknowledged, and
// nothing reads the error of a socket that has reached EOF. TCP_USER_TIMEOUT would also cut a live
// peer that has stopped reading.
func (p *pair) watchPeers(timeout time.Duration) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(timeout, func() {
		clientSilence, clientOpen := p.client.silence()
		backendSilence, backendOpen := p.backend.silence()
		left := timeout - max(clientSilence, backendSilence)
		if left <= 0 && (!clientOpen || !backendOpen) {
			p.claim.cancel()
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Reset(max(left, timeout/16))
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// silence returns the time since the peer's last segment, and whether the connection is still open
// both ways. It returns zero for a connection that has closed cleanly, whose peer has nothing left
// to acknowledge.
func (p *peer) silence() (_ time.Duration, open bool) {
	info, err := tcpInfo(p)
	if err != nil || info.State == unix.BPF_TCP_CLOSE && p.finished.Load() {
		return 0, false
	}
	return time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond, info.State == unix.BPF_TCP_ESTABLISHED
}
