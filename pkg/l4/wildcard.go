package l4

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/pkg/maps"
)

// wildcardOf returns the listener that covers l's port on every address of its family.
func wildcardOf(l maps.Listener) maps.Listener {
	all := netip.IPv6Unspecified()
	if l.Address.Addr().Is4() {
		all = netip.IPv4Unspecified()
	}
	return maps.Listener{Address: netip.AddrPortFrom(all, l.Address.Port()), UDP: l.UDP}
}

// checkWildcards refuses what collides with a wildcard listen address, which only
// HookUserspace has. The sockets of previous stay bound while those of next open.
func checkWildcards(n *network, previous, next []*frontend) error {
	wildcards, willBind := map[maps.Listener]*frontend{}, map[maps.Listener]bool{}
	for _, f := range slices.Concat(previous, next) {
		if f.Address.Addr().IsUnspecified() {
			wildcards[f.Listener] = f
		}
	}
	for _, f := range next {
		willBind[f.Listener] = true
	}

	for _, f := range slices.Concat(previous, next) {
		if wildcard := wildcards[wildcardOf(f.Listener)]; wildcard != nil && wildcard.Listener != f.Listener {
			return fmt.Errorf("%v of service %q covers %v of %q; keep one, and to change from one to the other remove it first or restart lbd",
				wildcard.Address, wildcard.service.Name, f.Address, f.service.Name)
		}
	}
	named := modesOf(next)
	for _, f := range next {
		for _, backend := range f.service.Backends {
			addr, key := backend.Address.Addr(), wildcardOf(f.service.listener(backend.Address))
			if willBind[key] && (named[addr] != "" || n.pathTo(addr, netip.Addr{}).Local) {
				return fmt.Errorf("service %q: backend %v is this node, where %q listens on that port, so connections would loop",
					f.service.Name, backend.Address, wildcards[key].service.Name)
			}
		}
	}
	return nil
}
