package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/preface"
	"github.com/lbd/lbd/internal/sockopt"
)

// Upstream is one backend, with the connections relayed to it. A UDP session
// counts as a connection. Several listeners may share an Upstream.
type Upstream struct {
	// The exported fields must not change once the Upstream is in use.
	Address netip.AddrPort
	// Pool is the caller's name for the group of backends that the Upstream belongs to, such as an SNI pool.
	Pool string
	// OnChange, unless nil, receives each new value of [Upstream.Open], in order. It runs inside Acquire and Reset,
	// and on a poller when a connection ends. It must not block, call Acquire or Reset, or take a lock that their callers hold.
	OnChange func(open int)

	mu     sync.Mutex
	claims set[*Claim]

	open, adopted                       atomic.Int64
	opened, packets, bytes, replies     atomic.Uint64
	requests                            atomic.Uint64
	refused, unanswered, portsExhausted atomic.Uint64
	// backoff is set by a failure, and cleared by the next success.
	backoff atomic.Pointer[backoff]
}

// Stats is a snapshot of an [Upstream]'s counters.
type Stats struct {
	// Open counts the current connections from [Upstream.Acquire], and Adopted those from [Upstream.Adopt]. Both include dials in progress.
	Open, Adopted int
	// Opened counts the acquired connections that reached the backend.
	Opened uint64
	// Packets and Bytes count payload in both directions. For TCP, a packet is
	// whatever one read returned.
	Packets, Bytes uint64
	// Replies counts the Packets that came from the backend, as they arrive.
	Replies uint64
	// Requests counts the Packets from clients that least-load takes for load.
	Requests uint64
	// Refused counts the dials and datagrams that met a reset, an ICMP error or no route.
	Refused uint64
	// Unanswered counts the dials that timed out.
	Unanswered uint64
	// PortsExhausted counts the dials that found no local port.
	PortsExhausted uint64
}

// Claim stands for one connection to an [Upstream], and counts it from the pick until it ends. A [Picker] creates it,
// and the listener releases it. [Denied], [Divert] and [AfterPreface] give special claims that have no Upstream.
type Claim struct {
	// ProxyHeader is the PROXY header that begins the connection to the upstream, if any.
	ProxyHeader preface.Version
	// TLS, unless nil, makes the listener terminate the client's TLS before it dials. It counts only in a connection's first claim for a backend.
	TLS *tls.Config
	// BackendTLS, unless nil, makes the listener speak TLS to the upstream. It needs TLS and a ServerName, and no ProxyHeader.
	BackendTLS *tls.Config

	position
	upstream *Upstream
	adopted  bool
	// ctx is cancelled to end the connection.
	ctx    context.Context
	cancel context.CancelFunc
	// session is the connection's session. It is nil until the listener starts to use the claim.
	session atomic.Pointer[session]
	// connected is set once the backend has been reached. It is written once, under upstream.mu.
	connected bool
	// source is the address that the backend sees. It is written together with connected.
	source netip.AddrPort
	// refusals and backoff are the upstream's count of refusals and its backoff when the claim began.
	refusals uint64
	backoff  *backoff
	// lastResort is set if the upstream was picked although it was in backoff.
	lastResort bool
	// divert is the only field that is set in a claim from [Divert].
	divert func(conn net.Conn, done func())
	// preface and route are the only fields that are set in a claim from [AfterPreface].
	preface preface.Parts
	route   Router
}

// Denied is the claim for a client that may not use the listener. Its TCP connection is
// reset, and its datagram is dropped unanswered. Only a first pick may return it.
var Denied = new(Claim)

// Divert returns a claim that passes a TCP connection to start, which owns it and must not block.
// [Listener.Shutdown] waits for the call to done. Only a connection's first pick may return such a claim.
func Divert(start func(conn net.Conn, done func())) *Claim { return &Claim{divert: start} }

// Acquire returns the claim for a new connection, and counts it as open before it is dialled. A least-conn picker that
// calls Acquire under a lock therefore sees all earlier picks, even in a burst of connections.
func (u *Upstream) Acquire() *Claim { return u.claim(false) }

// Adopt is like Acquire, for a connection that the data path already counts. The connection is left out of
// Open, Opened and OnChange, but Reset still ends it.
func (u *Upstream) Adopt() *Claim { return u.claim(true) }

// Open returns how many acquired connections are open.
func (u *Upstream) Open() int { return int(u.open.Load()) }

// Recount calls OnChange with the present value of [Upstream.Open].
func (u *Upstream) Recount() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.OnChange != nil {
		u.OnChange(u.Open())
	}
}

// Stats reads the counters.
func (u *Upstream) Stats() Stats {
	return Stats{
		Open:           u.Open(),
		Adopted:        int(u.adopted.Load()),
		Opened:         u.opened.Load(),
		Packets:        u.packets.Load(),
		Bytes:          u.bytes.Load(),
		Replies:        u.replies.Load(),
		Requests:       u.requests.Load(),
		Refused:        u.refused.Load(),
		Unanswered:     u.unanswered.Load(),
		PortsExhausted: u.portsExhausted.Load(),
	}
}

// Reset ends all connections and returns their number, without waiting. TCP connections get a reset on both sides. A
// client whose dial is still in progress is not counted, and moves on to another upstream. The Upstream remains usable.
// reason is for each connection's [Summary].
func (u *Upstream) Reset(reason string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	connected := 0
	for _, c := range slices.Clone(u.claims) {
		if c.connected {
			connected++
		}
		u.reset(c, reason)
	}
	return connected
}

func (u *Upstream) claim(adopted bool) *Claim {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Claim{upstream: u, adopted: adopted, ctx: ctx, cancel: cancel}
	c.noteFailures()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.claims.add(c)
	u.count(c, +1)
	return c
}

// drop ends c, unless it has ended. The caller holds mu.
func (u *Upstream) drop(c *Claim) {
	if u.claims.remove(c) {
		c.cancel()
		u.count(c, -1)
	}
}

// reset is drop for a connection that lbd ends on purpose. The caller holds mu.
func (u *Upstream) reset(c *Claim, reason string) {
	if c.connected {
		c.session.Load().endFor(resetByLBD, reason)
	}
	u.drop(c)
	if s := c.session.Load(); s != nil {
		s.wake()
	}
}

// count adds delta to the adopted or the open count, whichever c belongs to. The caller holds mu.
func (u *Upstream) count(c *Claim, delta int64) {
	if c.adopted {
		u.adopted.Add(delta)
		return
	}
	open := u.open.Add(delta)
	if u.OnChange != nil {
		u.OnChange(int(open))
	}
}

// release ends the claim. It may be called more than once.
func (c *Claim) release() {
	c.upstream.mu.Lock()
	defer c.upstream.mu.Unlock()
	c.upstream.drop(c)
}

// dialUDP returns a socket that is connected to the upstream, unless the claim has ended.
func (c *Claim) dialUDP() (socket, error) {
	address := c.upstream.Address
	conn, err := (&net.Dialer{Control: descriptor.AdmitBackend}).DialContext(c.ctx, "udp", address.String())
	if errors.Is(err, unix.EAGAIN) { // This is how connect reports a lack of ports.
		return nil, errNoPort
	} else if err != nil {
		return nil, err
	}
	backend := conn.(socket)
	// A UDP client has no socket of its own. This backend socket therefore counts as a client's, and may not use the
	// file descriptors that are reserved for backends.
	err = descriptor.With(backend, func(fd int) error {
		return cmp.Or(descriptor.AdmitNumber(fd, false), sockopt.QueueErrors(fd, address.Addr(), true))
	})
	if err == nil {
		err = c.markConnected(backend.LocalAddr().(*net.UDPAddr).AddrPort())
	}
	if err != nil {
		abort(backend)
		return nil, err
	}
	return backend, nil
}

// markConnected counts the connection as one that has reached the backend from source. It fails if the claim has ended.
func (c *Claim) markConnected(source netip.AddrPort) error {
	u := c.upstream
	u.mu.Lock()
	defer u.mu.Unlock()
	if err := c.ctx.Err(); err != nil {
		return err
	}
	c.connected, c.source = true, source
	if !c.adopted {
		u.opened.Add(1)
	}
	return nil
}

// Connection is a snapshot of one connection to an [Upstream].
type Connection struct {
	Claim *Claim
	// Source is the address that the backend sees. It is zero while dialling.
	Client, Source netip.AddrPort
	// Local is like [Summary.Local].
	Local netip.Addr
	// Adopted says that the connection came from [Upstream.Adopt].
	Adopted bool
	// Dialling says that the connection has not reached the backend yet.
	Dialling bool
	// Idle is the time since either side sent payload. Payload counts the bytes relayed so far.
	Idle    time.Duration
	Payload uint64
}

// Connections returns the connections, in no order.
func (u *Upstream) Connections() []Connection {
	u.mu.Lock()
	defer u.mu.Unlock()
	all, now := make([]Connection, 0, u.Open()), time.Now()
	for _, c := range u.claims {
		if s := c.session.Load(); s != nil {
			all = append(all, Connection{
				Claim: c, Client: s.client, Source: c.source, Local: s.local, Adopted: c.adopted, Dialling: !c.connected,
				Idle: s.idleAt(now), Payload: s.received.Load() + s.sent.Load(),
			})
		}
	}
	return all
}

// Reset is [Upstream.Reset] for one connection that a rebalance moves. It reports whether the connection was still open.
func (c *Claim) Reset() bool {
	c.upstream.mu.Lock()
	defer c.upstream.mu.Unlock()
	held := c.position != 0
	c.upstream.reset(c, reasonRebalance)
	return held
}

// ResetAdopted ends the adopted connections of the given clients.
func (u *Upstream) ResetAdopted(clients map[netip.AddrPort]bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range slices.Clone(u.claims) {
		if s := c.session.Load(); s != nil && c.adopted && clients[s.client] {
			u.reset(c, reasonRebalance)
		}
	}
}
