package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

// defaultPeerTimeout is longer than a live peer, the client or the backend of a connection, is ever silent. A live peer
// answers TCP keep-alives every 15 s or, if its window is closed, the kernel's window probes every 120 s.
const defaultPeerTimeout = 160 * time.Second

// checkPeers reports false for a half-closed connection in which either peer has acknowledged
// nothing for the listener's peerTimeout. Otherwise it sets the timer for the next check.
//
// TCP keep-alives are not enough to find a dead peer. The kernel sends none while a FIN or payload is unacknowledged.
// And once a socket has reached EOF the proxy no longer reads it, so it would not see a keep-alive's error.
// TCP_USER_TIMEOUT is no answer either, since it would also end the connection of a live peer that has stopped reading.
func (p *pair) checkPeers() (alive bool) {
	timeout := p.listener.peerTimeout
	clientSilence, clientOpen := p.client.silence()
	backendSilence, backendOpen := p.backend.silence()
	left := timeout - max(clientSilence, backendSilence)
	p.setTimer(max(left, timeout/16))
	return left > 0 || clientOpen && backendOpen
}

// silence returns the time since the peer's last segment, and whether the connection is still open
// both ways. It returns zero for a connection that has closed cleanly, whose peer has nothing left
// to acknowledge.
func (p *peer) silence() (_ time.Duration, open bool) {
	info, err := unix.GetsockoptTCPInfo(int(p.Socket), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.State == unix.BPF_TCP_CLOSE && p.finished {
		return 0, false
	}
	return time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond, info.State == unix.BPF_TCP_ESTABLISHED
}
