package relay

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// defaultMaxSessions leaves the host some of its usual 28,000 ephemeral ports,
// of which each session takes one.
const defaultMaxSessions = 16384

// ListenUDP starts to relay datagrams. A client stays with its backend until the
// session is idle or reset, or the backend refuses a datagram.
func ListenUDP(config Config) (*Listener, error) {
	conn, err := bindUDP(config)
	if err != nil {
		return nil, explain(err)
	}
	udp, ok := conn.(*net.UDPConn)
	if !ok {
		return nil, errors.Join(errors.New("the inherited socket is not for UDP"), conn.Close())
	}
	return newListener(config, udp, udp.LocalAddr().(*net.UDPAddr).AddrPort(), func(l *Listener) {
		r := &udpRelay{
			Listener:    l,
			conn:        udp,
			reply:       config.Reply,
			maxSessions: cmp.Or(config.MaxSessions, defaultMaxSessions),
			flows:       make(map[flowKey]*flow),
		}
		r.serve()
	}), nil
}

func bindUDP(config Config) (net.PacketConn, error) {
	if config.Socket != nil {
		return net.FilePacketConn(config.Socket)
	}
	options := []option{freebind}
	switch config.Address.Addr() {
	case netip.IPv4Unspecified():
		options = append(options, option{unix.SOL_IP, unix.IP_PKTINFO})
	case netip.IPv6Unspecified():
		options = append(options, option{unix.SOL_IPV6, unix.IPV6_RECVPKTINFO})
	}
	return listenConfig(options...).ListenPacket(context.Background(), inFamily("udp", config.Address), config.Address.String())
}

type udpRelay struct {
	*Listener
	conn        *net.UDPConn
	reply       func(client netip.AddrPort, payload []byte)
	maxSessions int

	mu    sync.Mutex
	flows map[flowKey]*flow
}

type flowKey struct {
	client netip.AddrPort
	// local is the address that the client wrote to. It is zero unless the
	// socket is bound to a wildcard.
	local netip.Addr
}

// flow is a UDP session, with a socket of its own towards the backend.
type flow struct {
	*session
	backend socket
}

func (r *udpRelay) serve() {
	payload := new(buffer)
	control := make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
	for {
		n, controlLen, _, client, err := r.conn.ReadMsgUDPAddrPort(payload[:], control)
		switch {
		case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded):
			return
		case err != nil:
			time.Sleep(errorPause)
		default:
			r.forward(flowKey{client, destination(control[:controlLen])}, payload[:n])
		}
	}
}

func (r *udpRelay) forward(key flowKey, payload []byte) {
	f := r.flowFor(key)
	if f == nil {
		return
	}
	f.record(toBackend, len(payload))
	if endsFlow(offer(f.backend, payload)) {
		f.claim.release()
	}
}

// offer sends a datagram without waiting for room, so that a backend whose
// neighbour entry is unresolved cannot hold up the clients of the others.
func offer(backend socket, payload []byte) error {
	raw, err := backend.SyscallConn()
	if err != nil {
		return err
	}
	var writeErr error
	err = raw.Control(func(fd uintptr) { _, writeErr = unix.Write(int(fd), payload) })
	return cmp.Or(err, writeErr)
}

// endsFlow excuses a datagram that was too large or found no room, which says
// nothing of the next.
func endsFlow(err error) bool {
	return err != nil && !errors.Is(err, unix.EMSGSIZE) && !errors.Is(err, unix.EAGAIN)
}

// flowFor finds or starts a flow. It returns nil if there is no room or backend.
func (r *udpRelay) flowFor(key flowKey) *flow {
	r.mu.Lock()
	f, count := r.flows[key], len(r.flows)
	r.mu.Unlock()
	if f != nil && f.claim.ctx.Err() == nil {
		return f
	}
	if f == nil && count >= r.maxSessions {
		r.overflows.Add(1)
		return nil
	}
	s := r.sessions.begin(key.client)
	backend := r.connect(s, "udp", r.picker.Pick(key.client, nil))
	if backend == nil {
		r.sessions.end(s)
		return nil
	}
	f = &flow{s, backend}
	r.mu.Lock()
	r.flows[key] = f
	r.mu.Unlock()
	r.work.Go(func() {
		r.relayReplies(key, f)
		r.end(key, f)
	})
	return f
}

func (r *udpRelay) end(key flowKey, f *flow) {
	abort(f.backend)
	r.mu.Lock()
	if r.flows[key] == f { // A successor may have taken its place.
		delete(r.flows, key)
	}
	r.mu.Unlock()
	r.sessions.end(f.session)
}

// relayReplies runs until the flow ends.
func (r *udpRelay) relayReplies(key flowKey, f *flow) {
	defer context.AfterFunc(f.claim.ctx, func() { abort(f.backend) })()
	raw, err := f.backend.SyscallConn()
	if err != nil {
		return
	}
	control := sendFrom(key.local)
	for !endsFlow(err) {
		var buf *buffer
		var n int
		if buf, n, err = receive(raw, nil, func() {}); err != nil {
			continue
		}
		f.record(toClient, n)
		if r.reply != nil {
			r.reply(key.client, buf[:n])
		} else {
			_, _, _ = r.conn.WriteMsgUDPAddrPort(buf[:n], control, key.client) // UDP may lose it.
		}
		buffers.Put(buf)
	}
}

// destination returns the address that a datagram was sent to, if its control
// message tells.
func destination(control []byte) netip.Addr {
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	if len(control) == 0 || v4.Parse(control) != nil || v6.Parse(control) != nil {
		return netip.Addr{}
	}
	if addr, ok := netip.AddrFromSlice(v4.Dst); ok {
		return addr
	}
	addr, _ := netip.AddrFromSlice(v6.Dst)
	return addr
}

// sendFrom returns the control message that sets a datagram's source, if any.
func sendFrom(src netip.Addr) []byte {
	switch {
	case src.Is4():
		return (&ipv4.ControlMessage{Src: src.AsSlice()}).Marshal()
	case src.Is6():
		return (&ipv6.ControlMessage{Src: src.AsSlice()}).Marshal()
	}
	return nil
}
