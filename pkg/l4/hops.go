package l4

import (
	"cmp"
	stdmaps "maps"
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/netdev"
	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/maps"
)

// hop describes the next hop to a neighbour on a link. With no neighbour, the kernel routes each
// packet. With an mtu of zero, the link's MTU applies.
func (k *kernelForwarder) hop(n *network, index int, neighbour netip.Addr, mtu int) maps.Hop {
	link, ok := n.links[index]
	if !ok {
		return maps.Hop{}
	}
	hop := maps.Hop{Interface: index, MTU: min(cmp.Or(mtu, link.MTU), link.MTU), Neighbour: neighbour, SourceMAC: link.MAC}
	if link.Ethernet {
		hop.MAC = n.neighbours[netview.Hop{Link: index, Address: neighbour}].MAC
	}
	// Drivers accept redirected frames only while they have an XDP program attached.
	device := n.portOf(link)
	if p := k.ports[device.Index]; p != nil && p.xdp {
		hop.Port, hop.Redirect = device.Index, p.redirectObstacle == ""
		if device.Index != index {
			hop.VLAN = link.VLAN
		}
	}
	return hop
}

// decideRedirects finds the attached network devices (ports) to which XDP may redirect frames. It runs after the
// programs are attached, since many drivers report that they accept redirected frames only while they have an XDP
// program.
func (k *kernelForwarder) decideRedirects(n *network) {
	var ports []*port
	var devices []netdev.Port
	for _, index := range k.portIndexes() {
		p, link := k.ports[index], n.links[index]
		if !p.xdp {
			continue
		}
		p.Name, p.MTU, p.Bond = link.Name, link.MTU, link.Kind == "bond"
		if features, known := netdev.ReadXDPFeatures(index); known {
			p.Features, p.FeaturesKnown = features, true
		}
		ports, devices = append(ports, p), append(devices, p.Port)
	}
	for _, p := range ports {
		p.redirectObstacle = p.RedirectObstacle(devices)
		if p.NeedsRedirect(devices) && p.redirectObstacle != p.loggedObstacle {
			p.loggedObstacle = p.redirectObstacle
			if p.redirectObstacle != "" {
				k.opts.Logger.Info("using tc in place of XDP redirects", "to", p.Name, "because", p.redirectObstacle)
			}
		}
	}
}

func (k *kernelForwarder) links(n *network) []maps.Hop {
	var links []maps.Hop
	for _, index := range k.portIndexes() {
		if hop := k.hop(n, k.ports[index].link, netip.Addr{}, 0); hop != (maps.Hop{}) {
			hop.RepliesOnly = k.ports[index].repliesOnly
			links = append(links, hop)
		}
	}
	return links
}

func (k *kernelForwarder) listenVLANs(n *network, frontends []*frontend) map[netip.Addr]maps.Hop {
	hops := map[netip.Addr]maps.Hop{}
	for _, f := range frontends {
		if home, onLink := n.linkTowards(f.Address.Addr()); onLink && n.links[home].VLAN != 0 {
			hops[f.Address.Addr()] = k.hop(n, home, netip.Addr{}, 0)
		}
	}
	return hops
}

// clientRoutes mirrors the main routing table, with a host route to each known neighbour. An address family that has
// policy routing rules is left out, so the kernel routes its packets.
func (k *kernelForwarder) clientRoutes(n *network) []maps.Route {
	mirrored := func(addr netip.Addr) bool {
		return addr.Is4() && !n.table.Policy4 || addr.Is6() && !n.table.Policy6
	}

	hops := map[netip.Prefix]maps.Hop{}
	for prefix, route := range n.table.Routes {
		if !mirrored(prefix.Addr()) {
			// The kernel routes this family. But a flow does not record its VLAN, so each directly connected network of
			// a device with VLANs still needs a route that names the link.
			if link := n.links[route.Link]; route.Simple && !route.Gateway.IsValid() && n.portOf(link).HasVLANs {
				hops[prefix] = k.hop(n, route.Link, netip.Addr{}, route.MTU)
			}
			continue
		}
		hops[prefix] = k.hop(n, route.Link, route.Gateway, route.MTU)
		if route.Gateway.IsValid() {
			n.want(netview.Hop{Link: route.Link, Address: route.Gateway})
		}
	}
	for neighbour := range n.neighbours {
		addr := neighbour.Address
		route, _ := n.covering(addr, addr.BitLen())
		if mirrored(addr) && route.Link == neighbour.Link && !route.Gateway.IsValid() {
			hops[netip.PrefixFrom(addr, addr.BitLen())] = k.hop(n, route.Link, addr, route.MTU)
		}
	}

	routes := make([]maps.Route, 0, len(hops))
	for prefix, hop := range hops {
		routes = append(routes, maps.Route{Prefix: prefix, Hop: hop})
	}
	return routes
}

// resolveTimeout is how long a next hop may ignore ARP or NDP before it counts as unreachable.
// Linux gives its own sockets an error after the same time, but silently drops the data path's
// packets.
const resolveTimeout = 3 * time.Second

// unresolved records when a next hop stopped answering ARP or NDP.
type unresolved struct {
	since time.Time
	// timedOut is true once resolveTimeout has passed.
	timedOut bool
}

// followUnresolved marks the backends whose next hop has stopped answering as having no route.
// [kernelForwarder.followNeighbours] restores the route at the first answer.
func (k *kernelForwarder) followUnresolved(n *network, frontends []*frontend) error {
	silent := func(hop netview.Hop) bool {
		_, resolved := n.neighbours[hop]
		return n.wanted[hop] && !resolved
	}
	stdmaps.DeleteFunc(k.unresolved, func(hop netview.Hop, _ unresolved) bool { return !silent(hop) })

	changed := false
	for hop := range n.wanted {
		switch state, known := k.unresolved[hop]; {
		case !known && silent(hop) && netview.Unanswered(hop):
			k.unresolved[hop] = unresolved{since: time.Now()}
		case known && !state.timedOut && time.Since(state.since) >= resolveTimeout:
			k.unresolved[hop], changed = unresolved{state.since, true}, true
		}
	}
	if !changed {
		return nil
	}
	return k.program(n, frontends)
}

func (k *kernelForwarder) isUnreachable(n *network, hop netview.Hop) bool {
	_, resolved := n.neighbours[hop]
	return !resolved && k.unresolved[hop].timedOut
}
