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

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
)

const (
	// defaultMaxSessions leaves the host some of its usual 28,000 ephemeral ports. Each session takes one port.
	defaultMaxSessions = 16384
	// receiveBuffer holds about 2,500 small datagrams. The default buffer holds 256, which a short pause of the process
	// would overflow. With a larger buffer, an overloaded listener would queue each datagram until its client had given up.
	receiveBuffer = 1 << 20
)

var errNoBackend = errors.New("no backend is left to try")

// ListenUDP starts to relay datagrams. A client stays with its backend until the session is idle, reset or
// evicted, or until the backend refuses a datagram from any client.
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
			unreachable: config.Unreachable,
			share:       listenerShare{maxSessions: cmp.Or(config.MaxSessions, defaultMaxSessions)},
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
	unreachable func(client, listen netip.AddrPort, size int)
	share       listenerShare

	// mu is held while a datagram is forwarded or resent to another backend.
	mu    sync.Mutex
	flows map[flowKey]*flow
}

type flowKey struct {
	client netip.AddrPort
	// local is the address that the client wrote to. It is zero unless the
	// socket is bound to a wildcard.
	local netip.Addr
	// broadcast says that local is a broadcast or multicast address.
	broadcast bool
}

// flow is a UDP session, with a socket of its own towards the backend.
type flow struct {
	*session
	key     flowKey
	backend socket
	port    *port
	pending pending
}

func (r *udpRelay) serve() {
	enlargeQueue(r.conn)
	r.arrival() // The first call turns the socket's timestamps on.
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
			local, broadcast := destination(control[:controlLen])
			r.forward(flowKey{client, local, broadcast}, payload[:n])
		}
	}
}

func (r *udpRelay) arrival() time.Time { return lastArrival(r.conn) }

func (r *udpRelay) forward(key flowKey, payload []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.flows[key]
	switch {
	case f == nil || f.claim.ctx.Err() != nil || !r.ports.noteRequest(f.port, r.arrival):
		f = r.admit(key, len(payload))
		if f == nil {
			return
		}
	case f.claim.newlyRefused():
		f = cmp.Or(r.move(f), f)
	}
	f.pending.keep(payload, time.Since(f.started))
	r.send(f, payload)
}

// send passes datagrams to f's backend. The caller holds mu.
func (r *udpRelay) send(f *flow, datagrams ...[]byte) {
	for _, payload := range datagrams {
		f.record(toBackend, len(payload))
		switch err := sendNonblocking(f.backend, payload); {
		case isRefusal(err):
			r.redispatch(f, err)
			return
		case endsFlow(err):
			f.claim.release()
		}
	}
}

// endsFlow reports whether a socket error should end the session. An oversized datagram or a full send queue does not end it.
func endsFlow(err error) bool {
	return err != nil && !errors.Is(err, unix.EMSGSIZE) && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.ENOBUFS)
}

// admit starts a flow for a new client's datagram. If it cannot, it counts the cause and sends an ICMP error. A client
// for which the picker returns [Denied] gets no ICMP error. The caller holds mu.
func (r *udpRelay) admit(key flowKey, size int) *flow {
	claim := r.picker.Pick(key.client, nil)
	if claim == Denied {
		return nil
	}
	err := errNoBackend
	if claim != nil {
		if err = r.ports.makeRoom(&r.share); err != nil {
			claim.failed(err)
			claim.release()
			r.reportShortage(err)
		}
	}
	var f *flow
	if err == nil {
		f, err = r.start(key, claim, nil, nil)
	}
	switch {
	case err == nil:
		return f
	case descriptor.Spent(err):
		r.refusals.NoDescriptor.Add(1)
	case errors.Is(err, errNoBackend):
		r.refusals.NoBackend.Add(1)
	default:
		r.refusals.Overflows.Add(1)
	}
	r.refuse(key, size)
	return nil
}

// refuse sends a client an ICMP error for a datagram that was not delivered. As RFC 1122 requires,
// a broadcast or multicast datagram gets none.
func (r *udpRelay) refuse(key flowKey, size int) {
	if r.unreachable != nil && !key.broadcast {
		r.unreachable(key.client, netip.AddrPortFrom(cmp.Or(key.local, r.address.Addr()), r.address.Port()), size)
	}
}

// start creates and connects a flow, which replaces any flow with the same key. The caller holds mu.
func (r *udpRelay) start(key flowKey, claim *Claim, tried []*Upstream, replaces *port) (*flow, error) {
	s := &session{client: key.client, local: key.local}
	r.sessions.begin(s)
	backend, err := r.connect(s, claim, tried)
	if err != nil {
		r.sessions.end(s)
		return nil, err
	}
	context.AfterFunc(s.ctx, s.claim.cancel)
	f := &flow{session: s, key: key, backend: backend}
	f.port = r.ports.add(&r.share, replaces, func() {
		s.endWith(evictedForRoom)
		s.claim.release()
		abort(backend)
	})
	r.flows[key] = f
	r.work.Go(func() {
		r.relayReplies(f)
		r.end(f)
	})
	return f, nil
}

// connect dials claim's upstream, and then other upstreams from the picker, until one has a route. It stores the
// successful claim in s. It fails with errNoBackend if no upstream is left, or if s has ended.
func (r *udpRelay) connect(s *session, claim *Claim, tried []*Upstream) (socket, error) {
	for ; claim != nil; claim = r.picker.Pick(s.client, tried) {
		claim.session.Store(s)
		backend, err := claim.dialUDP()
		if isShortage(err) && r.ports.reclaim() {
			backend, err = claim.dialUDP()
		}
		if err == nil {
			s.claim = claim
			s.touch()
			return backend, nil
		}
		claim.failed(err)
		claim.release()
		if isShortage(err) {
			r.reportShortage(err)
			return nil, err
		}
		if s.ctx.Err() != nil {
			break
		}
		tried = append(tried, claim.upstream)
	}
	return nil, errNoBackend
}

// isShortage reports whether a dial failed for lack of a local resource, so that trying another upstream is useless.
func isShortage(err error) bool { return descriptor.Spent(err) || errors.Is(err, errNoPort) }

func (r *udpRelay) end(f *flow) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows[f.key] == f { // A flow to another backend may have replaced f.
		delete(r.flows, f.key)
	}
	r.ports.release(f.port, f.idleAt(time.Now()), f.backend)
	r.sessions.end(f.session)
}

// relayReplies runs until the flow ends, and leaves its socket open.
func (r *udpRelay) relayReplies(f *flow) {
	defer context.AfterFunc(f.claim.ctx, func() { _ = f.backend.SetReadDeadline(time.Now()) })()
	raw, err := f.backend.SyscallConn()
	if err != nil {
		return
	}
	control := sendFrom(f.key.local)
	for {
		buf, n, err := receive(raw)
		switch {
		case err == nil:
			r.relayReply(f, buf[:n], control)
			buffers.Put(buf)
		case isRefusal(err):
			discardErrors(f.backend)
			r.mu.Lock()
			r.redispatch(f, err)
			r.mu.Unlock()
		case endsFlow(err):
			return
		default:
			discardErrors(f.backend)
		}
	}
}

func (r *udpRelay) relayReply(f *flow, payload, control []byte) {
	f.record(toClient, len(payload))
	f.pending.answered.Store(true)
	f.claim.succeeded()
	r.ports.noteReply(f.port)
	if r.reply != nil {
		r.reply(f.client, payload)
	} else {
		_, _, _ = r.conn.WriteMsgUDPAddrPort(payload, control, f.client) // A failure is ordinary UDP loss.
	}
}
