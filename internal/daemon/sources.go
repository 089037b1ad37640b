package daemon

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/pkg/l4"
)

// heldSources is the NAT sources that this node holds, and so can probe from. It never changes once made.
type heldSources struct {
	addresses map[netip.Addr]bool
	ports     l4.SparePorts
}

// to returns where a probe of target leaves from. addr is zero for the node's own address.
func (h heldSources) to(target netip.AddrPort, addr netip.Addr) probe.Source {
	return probe.Source{Addr: addr, Ports: h.ports.Between(addr, target)}
}

// followSources notes which sources the node holds now, and reports whether that has
// changed. After a new config, the ports are read again even if it has not.
func (c *controller) followSources(configured bool) (changed bool) {
	next := heldSources{addresses: map[netip.Addr]bool{}, ports: c.sources.ports}
	asked := map[netip.Addr]bool{}
	readPorts := false
	for _, s := range c.config.Services {
		for _, source := range s.Sources {
			if asked[source] {
				continue
			}
			asked[source] = true
			wasHeld := c.sources.addresses[source]
			if held, err := probe.IsLocal(source); held || err != nil && wasHeld {
				next.addresses[source] = true
				readPorts = readPorts || configured || !wasHeld
			}
		}
	}
	if readPorts {
		var err error
		if next.ports, err = c.tiers.path.SparePorts(); err != nil {
			next = heldSources{} // the next tick tries again, and readTraffic logs what is wrong with the maps
		}
	}
	changed = !maps.Equal(next.addresses, c.sources.addresses)
	c.sources = next
	for _, g := range c.groups.list {
		g.sources = next
	}
	return changed
}

// path returns the way from one of g.services to a member.
func (g *group) path(s *model.Service, address netip.AddrPort) pool.Path {
	p := g.ownPath(address)
	p.Indirect = p.Indirect || s.Protocol == l4.UDP
	for _, source := range s.Sources {
		if g.sources.addresses[source] && source.Is4() == address.Addr().Is4() && !g.fromNode[target{s.Name, address}] {
			p.Sources = append(p.Sources, source)
		}
	}
	return p
}

// ownPath is that of connections from the node's own address, as the L7 tier's are.
func (g *group) ownPath(address netip.AddrPort) pool.Path {
	return pool.Path{Indirect: probe.Target(g.config.Health, address) != address}
}

// paths returns each way in which a probed member gets connections, or nil if none has a source.
func (g *group) paths(address netip.AddrPort) (paths []pool.Path) {
	if g.config.Health.Type == model.ProbeNone || !slices.ContainsFunc(g.services, hasSources) {
		return nil
	}
	for i := range g.services {
		if s := &g.services[i]; !s.OnlyL7() {
			paths = append(paths, g.path(s, address))
		}
	}
	if g.proxied {
		paths = append(paths, g.ownPath(address))
	}
	return paths
}

func hasSources(s model.Service) bool { return len(s.Sources) > 0 }

// sourceAddresses returns the addresses that paths leave from. The node's own is the zero value.
func sourceAddresses(paths []pool.Path) (all []netip.Addr) {
	for _, p := range paths {
		all = append(all, p.Sources...)
		if len(p.Sources) == 0 {
			all = append(all, netip.Addr{})
		}
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}
