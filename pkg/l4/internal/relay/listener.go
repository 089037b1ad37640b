// Package relay is the L4 tier's userspace proxy. With "hook: userspace" it carries every connection. With XDP or tc it
// carries those that the kernel cannot forward, such as connections with a client or backend on the node itself, or
// with a PROXY header or an SNI route.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// errorPause is the wait after a failed accept or receive. The usual cause is a lack of
// descriptors, which passes as connections end.
const errorPause = 20 * time.Millisecond

// Picker chooses backends. It is called from many goroutines. A pick after a preface or a failed dial runs on a poller,
// which serves many connections, and so must not block.
type Picker interface {
	// Pick chooses an upstream (a backend), and returns the [Claim] that counts the client's connection against it. It
	// must skip the upstreams in tried, which this client has already failed to reach. If it returns nil, a TCP client
	// gets a reset and a datagram is refused.
	Pick(client netip.AddrPort, tried []*Upstream) *Claim
}

// PickerFunc makes a [Picker] of a function.
type PickerFunc func(client netip.AddrPort, tried []*Upstream) *Claim

// Pick implements [Picker].
func (f PickerFunc) Pick(client netip.AddrPort, tried []*Upstream) *Claim { return f(client, tried) }

// Config describes a [Listener].
type Config struct {
	// Address is where to listen. It need not be on the node yet. Port 0 takes any free port, and a wildcard covers only its own family.
	Address netip.AddrPort
	// Local, unless it is zero or a wildcard, is the address that every TCP client connects to.
	Local  netip.AddrPort
	Picker Picker
	// Socket, unless nil, is copied and used in place of binding Address.
	Socket *os.File
	// StartAfter, unless nil, delays accepting and receiving until it is closed.
	StartAfter <-chan struct{}
	// IdleTimeout ends a connection on which neither side has sent payload for this long. Zero means never.
	IdleTimeout time.Duration
	// OnShortage, unless nil, is called from many goroutines, each time that descriptors run out.
	OnShortage func(error)
	// Ports shares ephemeral ports and descriptors between listeners. It should be the same for all listeners of a
	// process, including TCP listeners. If it is nil, the listener takes no account of what other listeners use.
	Ports *Ports
	// Refusals, unless nil, receives the counts of refused traffic. Several listeners may share it.
	Refusals *Refusals

	// Pollers and Prefaces should be the same for all TCP listeners of a process. If they are nil, the listener has its own.
	Pollers  *Pollers
	Prefaces *PendingPrefaces
	// PeerTimeout ends a half-closed TCP connection if either end has answered nothing for this long. Zero means 160 s.
	PeerTimeout time.Duration

	// MaxSessions bounds the UDP sessions. At the limit, a silent one-shot session, such as a finished DNS query,
	// is evicted; see [Ports]. If none can be evicted, datagrams from further clients are refused. Zero means 16,384.
	MaxSessions int
	// Reply, unless nil, sends UDP replies in place of the listening socket, which
	// has the wrong address when it is reached by sk_lookup. It is called from
	// many goroutines, and must not keep payload.
	Reply func(client netip.AddrPort, payload []byte)
	// Unreachable, unless nil, sends a client an ICMP error for a datagram that reached no backend.
	// size is the length of its payload, and listen the address that received it. It is called from
	// many goroutines, and must not block.
	Unreachable func(client, listen netip.AddrPort, size int)
}

// Refusals counts the traffic that listeners did not serve.
type Refusals struct {
	// NoBackend counts the datagrams that found no backend. Overflows counts the datagrams that exceeded
	// [Config.MaxSessions] or found no free port.
	NoBackend, Overflows atomic.Uint64
	// NoDescriptor counts the connections and UDP sessions that found no file descriptor.
	NoDescriptor atomic.Uint64
	// These count the connections whose preface was malformed, timed out, or was abandoned for lack of memory.
	BadProxyHeader, BadClientHello, PrefaceTimeout, PrefaceMemory atomic.Uint64
	// BadHandshake counts the connections whose TLS was to be terminated, and whose handshake failed or timed out.
	BadHandshake atomic.Uint64
	// BadBackendTLS counts the TLS handshakes with backends that failed or timed out.
	BadBackendTLS atomic.Uint64
	// UnknownName counts the connections that were refused because no SNI route matched: their [Router] returned nil.
	UnknownName atomic.Uint64
}

// Listener relays what arrives at one TCP or UDP socket. Its methods are safe for concurrent use. Close and
// Shutdown wait for calls to the Picker, so do not call them while holding a lock that Pick takes.
type Listener struct {
	socket      listeningSocket
	address     netip.AddrPort
	picker      Picker
	ports       *Ports
	pollers     *Pollers
	prefaces    *PendingPrefaces
	peerTimeout time.Duration
	refusals    *Refusals
	// queueDrops caches the socket's drop counter, so that it survives the socket's close.
	queueDrops atomic.Uint32
	onShortage func(error)
	sessions   *sessions
	// work counts the loop that serves socket, and each connection.
	work     sync.WaitGroup
	diverted *diverted
	// closePollers makes sure that a TCP listener releases its pollers only once.
	closePollers sync.Once
	// isTCP says that socket is a TCP listener, whose connections can outlive it.
	isTCP bool
	// notAccepting is set while a pause leaves new connections in the socket's queue.
	notAccepting atomic.Bool
	// shut is cancelled when the listener stops accepting or receiving.
	shut context.Context
	// left is cancelled by Leave, once Leave has stored its [Mover] in move.
	left context.Context
	// stopTaking cancels shut, and leave cancels left.
	stopTaking, leave context.CancelFunc
	move              Mover
}

// newListener creates a listener, and runs serve in a goroutine once [Config.StartAfter] allows it.
func newListener(config Config, socket listeningSocket, address netip.AddrPort, serve func(*Listener)) *Listener {
	l := &Listener{socket: socket, address: address, picker: config.Picker, onShortage: config.OnShortage, sessions: newSessions(config.IdleTimeout)}
	l.ports, l.peerTimeout = cmp.Or(config.Ports, new(Ports)), cmp.Or(config.PeerTimeout, defaultPeerTimeout)
	l.refusals, l.diverted = cmp.Or(config.Refusals, new(Refusals)), newDiverted(&l.work)
	l.pollers, l.prefaces = config.Pollers, cmp.Or(config.Prefaces, new(PendingPrefaces))
	context.AfterFunc(l.sessions.ctx, l.diverted.close)
	_, l.isTCP = socket.(*rawtcp.Listener)
	l.left, l.leave = context.WithCancel(context.Background())
	l.shut, l.stopTaking = context.WithCancel(l.left)
	l.work.Go(func() {
		if config.StartAfter != nil {
			select {
			case <-config.StartAfter:
			case <-l.shut.Done():
				return
			}
		}
		serve(l)
	})
	return l
}

func (l *Listener) closeSocket() {
	l.QueueDrops()       // Save the final drop count.
	_ = l.socket.Close() // It fails only if closed already.
	l.stopTaking()
}

type listeningSocket interface {
	io.Closer
	syscall.Conn
}

// SyscallConn exposes the listening socket, to put it in a sockmap.
func (l *Listener) SyscallConn() (syscall.RawConn, error) { return l.socket.SyscallConn() }

// SetIdleTimeout changes [Config.IdleTimeout], for open connections too. It takes
// effect within a second.
func (l *Listener) SetIdleTimeout(d time.Duration) { l.sessions.idleTimeout.Store(int64(d)) }

// reportShortage reports whether err is a lack of descriptors, and if so calls [Config.OnShortage].
func (l *Listener) reportShortage(err error) bool {
	spent := descriptor.Spent(err)
	if spent && l.onShortage != nil {
		l.onShortage(err)
	}
	return spent
}

// Done returns a channel for each relayed TCP connection, which is closed when the connection ends.
func (l *Listener) Done() []<-chan struct{} {
	if !l.isTCP {
		return nil
	}
	return l.sessions.done()
}

// Shutdown closes the socket once its accept queue is empty, and waits for TCP connections to end. When ctx is
// done it resets the remaining connections, except diverted ones. UDP sessions end at once, except after Leave.
// All of the listener's goroutines have exited when it returns. It reports whether it reset any connection.
func (l *Listener) Shutdown(ctx context.Context) (cut bool) {
	defer l.Close()
	left := l.left.Err() != nil
	if !left {
		if l.isTCP && !l.notAccepting.Load() {
			l.awaitEmptyQueue(ctx)
		}
		l.closeSocket()
	}
	if !l.isTCP && !left {
		return false
	}
	var open atomic.Bool
	defer context.AfterFunc(ctx, func() {
		open.Store(len(l.sessions.done()) > 0)
		l.sessions.close()
	})()
	l.work.Wait()
	return open.Load()
}

// Close is like Shutdown, but resets the relayed connections at once. It also interrupts a Shutdown in progress.
func (l *Listener) Close() {
	l.closeSocket()
	l.sessions.close()
	l.work.Wait()
	if l.isTCP {
		l.closePollers.Do(l.pollers.close)
	}
}

// option is a socket option that is turned on before binding.
type option struct{ level, name int }

// freebind allows binding to an address that the node does not have. It applies to IPv6 sockets too.
var freebind = option{unix.SOL_IP, unix.IP_FREEBIND}

func listenConfig(options ...option) *net.ListenConfig {
	config := &net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var errs []error
		err := raw.Control(func(fd uintptr) {
			for _, o := range options {
				errs = append(errs, unix.SetsockoptInt(int(fd), o.level, o.name, 1))
			}
		})
		return errors.Join(append(errs, err)...)
	}}
	config.SetMultipathTCP(false) // A sockmap refuses MPTCP sockets.
	return config
}

// inFamily narrows "tcp" or "udp" to the family of address.
func inFamily(network string, address netip.AddrPort) string {
	if address.Addr().Is4() {
		return network + "4"
	}
	return network + "6"
}

// explain adds advice for the operator to an error from binding a socket.
func explain(err error) error {
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("%w; stop what holds the port (ss -tulpn shows it) or choose another", err)
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w; grant CAP_NET_BIND_SERVICE or choose a port from 1024 up", err)
	}
	return err
}
