package l4

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/wire"
)

// RefusesUDP finds out what [BackendStats.Refused] cannot under DSR and IPIP. It sends a backend
// an empty datagram for a listen address, the way that the clients' go, and reports whether the
// backend answers "port unreachable" before ctx ends. A next hop whose MAC address is unknown
// until then counts as a refusal too. The two addresses must be of one family.
func (b *Balancer) RefusesUDP(ctx context.Context, listen, backend netip.AddrPort) (bool, error) {
	hop, err := b.nextHop(listen, backend)
	if err != nil {
		return false, err
	}
	// The socket keeps the port from others, and takes the reply of a server that listens.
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
		hop, err = b.nextHop(listen, backend)
		return hop.unresolved, err
	case hop.tunnelled:
		err = b.kernel.sender.EmptyUDPInside(hop.own, backend.Addr(), from, listen)
	default:
		err = b.kernel.sender.EmptyUDPVia(hop.link, hop.mac, from, listen)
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

func (b *Balancer) nextHop(listen, backend netip.AddrPort) (nextHop, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nextHop{}, errClosed
	}
	f := byListener(b.frontends)[Service{Protocol: UDP}.listener(listen)]
	if b.kernel == nil || f == nil || f.service.Forward == NAT || !sameFamily(listen.Addr(), backend.Addr()) {
		return nextHop{}, fmt.Errorf("no UDP service forwards %v by dsr or ipip to a backend of that family at %v", listen, backend)
	}
	t := b.kernel.target(b.network, f, backend)
	if !t.Source.IsValid() {
		return nextHop{}, fmt.Errorf("this node has no route to %v", backend.Addr())
	}
	return nextHop{
		own: t.Source, link: t.Hop.Interface, mac: t.Hop.MAC, tunnelled: f.service.Forward == IPIP,
		unresolved: b.network.links[t.Hop.Interface].Ethernet && t.Hop.MAC == netview.MAC{},
	}, nil
}
