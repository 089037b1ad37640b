package l4

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/wire"
)

// RefusesUDP probes a UDP backend under DSR or IPIP, where its refusals bypass this node and
// [BackendStats.Refused] cannot count them. It sends the backend an empty datagram for a listen
// address, as a client's would be sent, and reports whether the backend answers "port unreachable"
// before ctx ends. A next hop whose MAC address is still unknown by then counts as a refusal too.
// The two addresses must be of one family.
func (b *Balancer) RefusesUDP(ctx context.Context, listen, backend netip.AddrPort) (bool, error) {
	return b.forwarder.refusesUDP(ctx, listen, backend)
}

func notDirectError(listen, backend netip.AddrPort) error {
	return fmt.Errorf("no UDP service forwards %v by dsr or ipip to a backend of that family at %v", listen, backend)
}

func (k *kernelForwarder) refusesUDP(ctx context.Context, listen, backend netip.AddrPort) (bool, error) {
	hop, err := k.nextHop(listen, backend)
	if err != nil {
		return false, err
	}
	// The socket reserves the source port, and absorbs the reply of a server that does listen.
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(hop.own, 0)))
	if err != nil {
		return false, err
	}
	defer socket.Close()
	from := netip.AddrPortFrom(hop.own, socket.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	refusals, err := wire.ListenForRefusals(from)
	if err != nil {
		return false, err
	}
	defer refusals.Close()

	switch {
	case hop.unresolved:
		<-ctx.Done()
		hop, err = k.nextHop(listen, backend)
		return hop.unresolved, err
	case hop.tunnelled:
		err = k.sender.EmptyUDPInside(hop.own, backend.Addr(), from, listen)
	default:
		err = k.sender.EmptyUDPVia(hop.link, hop.mac, from, listen)
	}
	if err != nil {
		return false, fmt.Errorf("send a datagram for %v to %v: %w", listen, backend.Addr(), err)
	}
	return refusals.Await(ctx), nil
}

// nextHop is how a datagram for a listen address reaches a backend under DSR or IPIP.
type nextHop struct {
	own       netip.Addr
	link      int
	mac       netview.MAC
	tunnelled bool
	// unresolved means that the next hop has not answered ARP or NDP.
	unresolved bool
}

func (k *kernelForwarder) nextHop(listen, backend netip.AddrPort) (nextHop, error) {
	b := k.balancer
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nextHop{}, errClosed
	}
	f := byListener(b.frontends)[Service{Protocol: UDP}.listener(listen)]
	if f == nil || f.service.Forward == NAT || !sameFamily(listen.Addr(), backend.Addr()) {
		return nextHop{}, notDirectError(listen, backend)
	}
	t := k.target(b.network, f, backend)
	if !t.Source.IsValid() {
		return nextHop{}, fmt.Errorf("this node has no route to %v", backend.Addr())
	}
	return nextHop{
		own: t.Source, link: t.Hop.Interface, mac: t.Hop.MAC, tunnelled: f.service.Forward == IPIP,
		unresolved: b.network.links[t.Hop.Interface].Ethernet && t.Hop.MAC == netview.MAC{},
	}, nil
}
