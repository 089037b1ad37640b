package l4

import (
	"errors"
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

// checkWildcards refuses listen addresses and backends that collide with a wildcard listen address.
// It includes previous, since those sockets stay bound while the sockets of next open.
func checkWildcards(n *network, previous, next []*frontend) error {
	wildcards, willBind := map[maps.Listener]*frontend{}, byListener(next)
	for _, f := range slices.Concat(previous, next) {
		if f.Address.Addr().IsUnspecified() {
			wildcards[f.Listener] = f
		}
	}

	for _, f := range slices.Concat(previous, next) {
		if wildcard := wildcards[wildcardOf(f.Listener)]; wildcard != nil && wildcard.Listener != f.Listener {
			err := fmt.Errorf("%v of service %q covers %v of %q; keep one, and to change from one to the other remove it first or restart lbd",
				wildcard.Address, wildcard.service.Name, f.Address, f.service.Name)
			return ServiceError{Service: f.service.Name, Err: err, conflictsWith: wildcard.service.Name}
		}
	}
	var errs []error
	named := modesOf(next)
	for _, f := range next {
		for _, backend := range f.service.Backends {
			addr, key := backend.Address.Addr(), wildcardOf(f.service.listener(backend.Address))
			if willBind[key] != nil && (named[addr] != "" || n.pathTo(addr, netip.Addr{}).Local) {
				other := wildcards[key].service.Name
				errs = append(errs, f.service.backendErrorf(backend.Address,
					"backend %v is this node, where %q listens on that port, so connections would loop", backend.Address, other).conflictWith(other))
			}
		}
	}
	return errors.Join(errs...)
}
