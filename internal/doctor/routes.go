package doctor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4"
)

func checkRoutes(_ context.Context, e *exam) []finding {
	found := refusals(e.placement.RouteErr)
	for _, name := range e.placement.Interfaces {
		if link := e.network.named(name); link != nil {
			found = append(found, checkLink(link.Attrs())...)
		}
	}
	for _, b := range e.backends() {
		found = append(found, e.checkWayTo(b)...)
	}
	found = append(found, e.checkRouters()...)
	if len(e.backends()) == 0 {
		return found
	}
	return orElse(found, fine("each backend has a route, and its next hop answers"))
}

// checkRouters looks at the ways back to clients. The config names no router, so it
// asks none, and goes by what the kernel has found. A running lbd keeps that fresh.
func (e *exam) checkRouters() (found []finding) {
	macs, _ := readNeighbours() // what cannot be read raises no alarm
	routes, _ := whole(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	for _, b := range e.backends() {
		if b.cutOff() && b.route.link != nil {
			delete(macs, b.nextHop()) // checkWayTo names it
		}
	}
	for _, r := range routes {
		router, link := hop{r.LinkIndex, toAddr(r.Gw)}, e.network.link(r.LinkIndex)
		if mac, asked := macs[router]; asked && mac == nil && link.Name != "" && e.attached(link) {
			found = append(found, warning("the router %v does not answer %s on %s, so clients behind it get no replies", router.addr, resolution(router.addr), link.Name).
				fixedBy("Start the router, or correct the routes through it."))
		}
	}
	return found
}

func checkLink(link *netlink.LinkAttrs) []finding {
	switch {
	case link.Flags&net.FlagUp == 0:
		return []finding{problem("it is down").about(link.Name).fixedBy("Bring it up:", fmt.Sprintf("ip link set dev %s up", word(link.Name)))}
	case link.RawFlags&unix.IFF_LOWER_UP == 0:
		return []finding{problem("it has no carrier").about(link.Name).fixedBy("Check its cable, and the port at the other end.")}
	}
	return nil
}

// checkLinkTo looks at the link in addr's network. One that is down keeps its IPv4
// addresses, though not their routes.
func (e *exam) checkLinkTo(addr netip.Addr) []finding {
	for _, own := range e.network.addresses {
		if own.Contains(addr.AsSlice()) {
			if found := checkLink(e.network.link(own.LinkIndex)); len(found) > 0 {
				return found
			}
		}
	}
	return nil
}

func (e *exam) checkWayTo(b *backend) []finding {
	addr, r := b.Address.Addr(), b.route
	if found := e.checkLinkTo(addr); b.cutOff() && len(found) > 0 {
		return found
	}

	var f finding
	switch {
	case b.cutOff() && r.link == nil:
		f = problem("this node has no route there").
			fixedBy("Correct the address, or add a route, with your router's address:", fmt.Sprintf("ip route replace %v via ROUTER", subnet(addr)))
	case b.cutOff() && r.gateway.IsValid():
		f = problem("the router %v does not answer %s on %s", r.gateway, resolution(r.gateway), r.link.Name).
			fixedBy("Start the router, or correct the route.")
	case b.cutOff():
		f = problem("nothing answers %s for it on %s", resolution(addr), r.link.Name).
			fixedBy("Start the host, or correct its address. If both are right, compare its VLAN with this node's.")
	case len(e.Node.Interfaces) > 0 && r.needsNeighbour() && e.forwardsTo(b, l4.NAT) && !e.attached(r.link):
		f = warning("it is behind %s, where lbd does not attach, so the kernel cannot bring its replies back", r.link.Name).
			fixedBy(fmt.Sprintf("Add %s to node.interfaces. Until then lbd proxies these connections, and they end with it.", r.link.Name))
	default:
		return nil
	}
	return []finding{f.mildIf(b.resting).about(b.label())}
}

// attached reports whether the data path sees a link's frames, itself or below a VLAN.
func (e *exam) attached(link *netlink.LinkAttrs) bool {
	names := e.placement.Interfaces
	return slices.Contains(names, link.Name) ||
		e.network.named(link.Name).Type() == "vlan" && slices.Contains(names, e.network.link(link.ParentIndex).Name)
}

// subnet guesses at an address's network, so that its neighbours share a fix.
func subnet(addr netip.Addr) netip.Prefix {
	bits := 64
	if addr.Is4() {
		bits = 24
	}
	return netip.PrefixFrom(addr, bits).Masked()
}
