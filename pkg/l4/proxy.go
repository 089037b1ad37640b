package l4

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"time"

	"golang.org/x/time/rate"

	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// proxy has a socket for each frontend. Under HookUserspace that is bound to the
// listen address. Otherwise it is bound to loopback, and the data path steers to
// it what the kernel cannot forward.
type proxy struct {
	kernel  *kernel // nil under HookUserspace
	sockets map[maps.Listener]*socket
	// earlier is what the closed sockets turned away.
	earlier turnedAway
	retired bool
	// inherited holds a predecessor's sockets by name, until the first set. Nothing is
	// accepted until gate is closed, unless that is nil.
	inherited map[string]*os.File
	gate      <-chan struct{}
	// short warns of a lack of descriptors.
	short       func(error)
	ports       relay.Ports
	unreachable *unreachable
}

type socket struct {
	*relay.Listener
	picker *picker
}

// turnedAway counts TCP connections that found no backend, datagrams that found
// none, datagrams that found no room for a session, clients that found no descriptor,
// clients that were not allowed, and datagrams that found a socket's queue full.
type turnedAway struct{ refused, unserved, overflows, shed, denied, queueFull uint64 }

func (t *turnedAway) add(s *socket) {
	t.refused += s.picker.refused.Load()
	t.overflows += s.Overflows()
	t.shed += s.Shed()
	t.queueFull += s.QueueDrops()
	t.unserved += s.Unserved()
	t.denied += s.picker.denied.Load()
}

func newProxy(k *kernel, log *slog.Logger) *proxy {
	warnings := rate.NewLimiter(rate.Every(10*time.Second), 1)
	return &proxy{kernel: k, unreachable: newUnreachable(k), sockets: map[maps.Listener]*socket{}, short: func(err error) {
		if warnings.Allow() {
			log.Warn("out of file descriptors; new connections cannot be proxied until others end; raise the limit (LimitNOFILE, ulimit -n)", "error", err)
		}
	}}
}

// open makes the sockets that frontends lack. The function that it returns closes them.
func (p *proxy) open(frontends []*frontend) (func() error, error) {
	var opened []maps.Listener
	undo := func() error {
		for _, listener := range opened {
			p.close(listener)
		}
		p.closeUnusedSender()
		return nil
	}

	for _, f := range frontends {
		if p.sockets[f.Listener] != nil {
			continue
		}
		s, err := p.listen(f)
		if err != nil {
			return undo, fmt.Errorf("service %q: %w", f.service.Name, err)
		}
		p.sockets[f.Listener] = s
		opened = append(opened, f.Listener)
	}
	return undo, nil
}

func (p *proxy) listen(f *frontend) (*socket, error) {
	s := &socket{picker: &picker{kernel: p.kernel}}
	config := relay.Config{
		Address: f.Address, Picker: s.picker, IdleTimeout: f.service.IdleTimeout,
		Socket: p.inherited[nameOf(f.Listener)], Gate: p.gate, Short: p.short, Ports: &p.ports,
	}
	if p.kernel != nil {
		config.Address = netip.AddrPortFrom(loopbackOf(f.Address.Addr()), 0)
		config.Reply = func(client netip.AddrPort, payload []byte) {
			_ = p.kernel.sender.UDP(f.Address, client, payload) // a datagram may be lost
		}
	}
	s.picker.set(f)

	var err error
	if f.UDP {
		config.Unreachable = p.unreachable.senderFor(f.Address)
		s.Listener, err = relay.ListenUDP(config)
	} else {
		s.Listener, err = relay.Listen(config)
	}
	return s, err
}

func loopbackOf(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

// steer gives the data path the sockets of frontends that it already holds.
func (p *proxy) steer(frontends []*frontend) error {
	if p.kernel == nil || p.retired {
		return nil
	}
	var errs []error
	for _, f := range frontends {
		errs = append(errs, p.kernel.maps.SetRelay(f.Listener, p.sockets[f.Listener]))
	}
	return errors.Join(errs...)
}

// steerInherited gives the data path a predecessor's sockets.
func (p *proxy) steerInherited() error {
	if p.kernel == nil {
		return nil
	}
	var errs []error
	for name, socket := range p.inherited {
		if listener, ok := listenerNamed(name); ok {
			errs = append(errs, p.kernel.maps.SetRelay(listener, socket))
		}
	}
	return errors.Join(errs...)
}

// carryOn relays a predecessor's connection, or else resets it and says why.
func (p *proxy) carryOn(c movedConnection) ResetReason {
	var claim *relay.Claim
	s, reason := p.sockets[maps.Listener{Address: c.listen}], ResetRemoved
	if s != nil {
		claim, reason = s.picker.claim(c.upstream)
	}
	if claim == nil {
		relay.Refuse(c.client, c.backend)
	} else {
		s.Continue(c.client, c.backend, claim)
	}
	return reason
}

// set puts frontends in force on their open sockets, and closes all others. It
// returns how many connections that reset.
func (p *proxy) set(frontends []*frontend) map[ResetReason]uint64 {
	resets, wanted := map[ResetReason]uint64{}, map[maps.Listener]bool{}
	for _, f := range frontends {
		wanted[f.Listener] = true
		s := p.sockets[f.Listener]
		s.SetIdleTimeout(f.service.IdleTimeout)
		for upstream, reason := range s.picker.set(f) {
			resets[reason] += uint64(upstream.Reset())
		}
	}
	for listener := range p.sockets {
		if !wanted[listener] {
			resets[ResetRemoved] += p.close(listener)
		}
	}
	p.closeUnusedSender()
	inheritance{sockets: p.inherited}.close()
	p.inherited = nil
	return resets
}

func (p *proxy) closeUnusedSender() {
	if len(p.sockets) == 0 {
		p.unreachable.close()
	}
}

// close returns how many connections it ended.
func (p *proxy) close(listener maps.Listener) uint64 {
	s := p.sockets[listener]
	delete(p.sockets, listener)

	var open uint64
	for _, stats := range s.picker.stats() {
		open += uint64(stats.Open + stats.Adopted)
	}
	s.Close()
	p.earlier.add(s)
	return open
}

func (p *proxy) turnedAway() turnedAway {
	sum := p.earlier
	for _, s := range p.sockets {
		sum.add(s)
	}
	return sum
}

// retire ends the steering, and returns the listeners for the caller to shut down.
func (p *proxy) retire() []*relay.Listener {
	p.retired = true
	var all []*relay.Listener
	for _, s := range p.sockets {
		all = append(all, s.Listener)
	}
	return all
}
