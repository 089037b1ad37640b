package config

import (
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// HasRoutedAddresses reports whether a service or kubernetes.addresses has vip: routed.
func (c *Config) HasRoutedAddresses() bool {
	return c.Kubernetes != nil && c.Kubernetes.VIP == l4.VIPRouted ||
		slices.ContainsFunc(c.Services, func(s model.Service) bool { return s.VIP == l4.VIPRouted })
}

// vipUse is the first use of an address by a service, and that service's vip mode.
type vipUse struct {
	mode l4.VIP
	at   value
}

// checkVIP reports the listen and source addresses that the service's vip mode does not allow.
func (r *serviceReader) checkVIP(s model.Service, vip, listen, source value) {
	if s.VIP == "" {
		return
	}
	var virtual []netip.Addr
	for _, address := range s.Listen {
		switch addr := address.Addr(); {
		case slices.Contains(virtual, addr):
		case !addr.IsUnspecified() && !addr.IsLoopback():
			virtual = append(virtual, addr)
		case s.VIP == l4.VIPRouted:
			vip.errorf("no router can be told of %v; listen on the virtual address itself, or use another vip", addr)
		case addr.IsLoopback():
			r.recordVIP(addr, s.VIP, listen)
		}
	}
	if r.sync != nil && s.VIP == l4.VIPLocal && len(virtual) > 0 {
		vip.errorf("with node.sync, local (the default) would have every node claim %v; "+
			"write vip: external for keepalived, or vip: routed for BIRD or FRR", virtual[0])
	}
	for _, addr := range virtual {
		r.recordVIP(addr, s.VIP, listen)
		// A node.sync address belongs to one node, so flows to it could not fail over to a peer. A service that proxies
		// all of its connections may still listen there, since flow sync does not copy those, unless it has vip: routed.
		if r.isSyncAddress(addr) && (s.InKernel() || s.VIP == l4.VIPRouted) {
			listen.errorf("node.sync takes %v for one node's own address, and a VIP moves between nodes; use another address for one of them", addr)
		}
	}
	for _, addr := range s.Sources {
		r.recordVIP(addr, s.VIP, source)
		if r.isSyncAddress(addr) {
			source.errorf("node.sync takes %v for one node's own address, which does not move with the VIP; use a spare address that does", addr)
		} else if r.sync != nil {
			// With node.sync a source address moves between nodes, so it cannot be a backend's. Without node.sync, the
			// node's own address may be both a source and a backend.
			r.checkSourceIsNoBackend(addr, source)
		}
	}
}

// checkSourceIsNoBackend reports a source address that is also a backend's address.
func (r *serviceReader) checkSourceIsNoBackend(addr netip.Addr, source value) {
	for _, pool := range r.pools.list {
		if i := slices.IndexFunc(pool.Backends, func(b model.Backend) bool { return b.Address.Addr() == addr }); i >= 0 {
			source.errorf("%v belongs to %s, and a source moves between nodes; use a spare address", addr, pool.addresses[pool.Backends[i].Address].where())
			return
		}
	}
}

// recordVIP records an address's vip mode, and reports an address that another service uses with a different
// mode.
func (r *serviceReader) recordVIP(addr netip.Addr, mode l4.VIP, at value) {
	switch first, seen := r.vipUses[addr]; {
	case !seen:
		r.vipUses[addr] = vipUse{mode, at}
	case first.mode != mode:
		at.errorf("%v is %s here and %s in %s, and a node holds an address in one way; give both services the same vip",
			addr, mode, first.mode, first.at.where())
	}
}

// isSyncAddress reports whether addr is the node.sync address of this node or of a peer.
func (r *serviceReader) isSyncAddress(addr netip.Addr) bool {
	return r.sync != nil && (r.sync.Listen.Addr() == addr ||
		slices.ContainsFunc(r.sync.Peers, func(peer netip.AddrPort) bool { return peer.Addr() == addr }))
}

// checkReplies reports a NAT service whose replies could go to another node than the one that receives the client's packets.
func (r *serviceReader) checkReplies(s model.Service, vip, source value) {
	if s.Forward != l4.NAT || !s.InKernel() || r.hook == l4.HookUserspace {
		return
	}
	switch {
	case s.VIP == l4.VIPRouted && r.sync != nil:
		vip.errorf("nat flows cannot move between routed nodes: replies to a shared source could reach any node, and those to a node's own address end with it; " +
			"use forward: dsr or ipip, or vip: external with a source, or remove node.sync")
	case r.sync != nil:
		for _, family := range []struct {
			name string
			bits int
		}{{"IPv4", 32}, {"IPv6", 128}} {
			if r.kernelTranslates(s, family.bits) && !slices.ContainsFunc(s.Sources, func(a netip.Addr) bool { return a.BitLen() == family.bits }) {
				source.errorf("nat without an %s source uses this node's own address, which does not move with the VIP, so no connection would survive a failover; "+
					"add a spare address that keepalived moves with it, or use forward: dsr or ipip", family.name)
			}
		}
	}
}

// kernelTranslates reports whether the kernel may NAT flows of s in the address family that has that many
// bits. Flows to or from loopback, and flows that change family, are proxied instead.
func (r *serviceReader) kernelTranslates(s model.Service, bits int) bool {
	remote := func(a netip.AddrPort) bool { return a.Addr().BitLen() == bits && !a.Addr().IsLoopback() }
	pool := r.pools.byName[s.Pool]
	return pool != nil && slices.ContainsFunc(s.Listen, remote) &&
		(pool.isDynamic() || slices.ContainsFunc(pool.Backends, func(b model.Backend) bool { return remote(b.Address) }))
}
