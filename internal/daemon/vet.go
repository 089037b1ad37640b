package daemon

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// vet holds a group's endpoints to the rules that a backend in the file must meet.
// Those that are static backends or listen addresses are neither fit nor left out.
// If there are too many, those in held go first; the rest share the spare targets.
func (p plan) vet(g *group, held map[netip.AddrPort]bool, targets int) (fit []model.Endpoint, leftOut map[netip.AddrPort]error) {
	ignored := map[netip.AddrPort]bool{}
	for _, b := range g.config.Backends {
		ignored[b.Address] = true
	}
	leftOut = map[netip.AddrPort]error{}
	places := limit.Backends - len(g.config.Backends)
	for _, first := range []bool{true, false} {
		for _, e := range g.found.endpoints {
			if held[e.Address] != first || ignored[e.Address] || p.layout.listeners[e.Address] != "" {
				continue
			}
			switch err := p.check(g, e); {
			case err != nil:
				leftOut[e.Address] = err
			case len(fit) >= places:
				leftOut[e.Address] = fmt.Errorf("a pool holds at most %d backends", limit.Backends)
			case !first && targets < g.frontends():
				leftOut[e.Address] = fmt.Errorf("lbd holds at most %d pairs of a listen address and a backend", limit.Targets)
			case first:
				fit = append(fit, e)
			default:
				fit, targets = append(fit, e), targets-g.frontends()
			}
		}
	}
	return fit, leftOut
}

// frontends counts the listen addresses for which the L4 tier holds the pool.
func (g *group) frontends() (n int) {
	for _, s := range g.services {
		n += len(s.Listen)
	}
	return n
}

func (p plan) spareTargets() int {
	spare := limit.Targets
	for _, g := range p.groups.list {
		spare -= g.frontends() * len(g.members)
	}
	return spare
}

// checkAddress holds for a backend of either tier.
func (l layout) checkAddress(address netip.AddrPort) error {
	addr := address.Addr()
	if addr.Zone() != "" || !addr.IsGlobalUnicast() && !addr.IsLoopback() || address.Port() == 0 {
		return errors.New("it is not one host's address")
	}
	if service := l.listeners[address]; service != "" {
		return fmt.Errorf("the service %s listens there, so lbd would forward to itself", service)
	}
	if service := l.wildcardOver(address); service != "" && routeTo(addr).Type == unix.RTN_LOCAL {
		return fmt.Errorf("it is this node, where the service %s listens on that port, so lbd would forward to itself", service)
	}
	return nil
}

func (p plan) check(g *group, e model.Endpoint) error {
	if err := p.layout.checkAddress(e.Address); err != nil {
		return err
	}
	for _, s := range p.layout.users[g.config.Name] {
		if s.Protocol == l4.UDP && !e.UDP || s.Protocol == l4.TCP && !e.TCP {
			return fmt.Errorf("its port is not listed for %s, which the service %s balances; name another in endpoints.port", s.Protocol, s.Name)
		}
	}
	for _, s := range g.services {
		if err := checkDirect(s, e.Address); err != nil {
			return fmt.Errorf("%w; use forward: nat for the service %s", err, s.Name)
		}
	}
	return nil
}

func checkDirect(s model.Service, backend netip.AddrPort) error {
	// The L7 tier makes connections of its own, to any address and port.
	if !s.Direct() {
		return nil
	}
	for _, listen := range s.Listen {
		if listen.Port() != backend.Port() {
			return fmt.Errorf("%s cannot change the port from %d", s.Forward, listen.Port())
		}
	}
	switch route := routeTo(backend.Addr()); {
	case route.Type == unix.RTN_LOCAL:
		return fmt.Errorf("it is this node, which %s cannot forward to", s.Forward)
	case s.Forward == l4.IPIP: // it crosses routers
	case route.Type != unix.RTN_UNICAST, route.Gw != nil, route.Via != nil:
		return errors.New("it is not on one of this node's segments, as dsr needs (ipip crosses routers)")
	}
	return nil
}

// routeTo returns the zero route if the kernel has none.
func routeTo(addr netip.Addr) netlink.Route {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return netlink.Route{}
	}
	return routes[0]
}
