package l4

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/lbd/lbd/internal/preface"
	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// picker chooses the backends of one frontend's proxied connections, by the same
// rules as the data path.
type picker struct {
	forwarder proxySupport
	refusals  *refusals

	// The proxy's pollers take mu, so its holder must not wait for the kernel.
	mu        sync.Mutex
	frontend  *frontend
	upstreams map[netip.AddrPort]*relay.Upstream
	toReset   map[*relay.Upstream]ResetReason
	// meters has the keys of upstreams under least-load, and is nil otherwise.
	meters map[netip.AddrPort]*meter
	// pools holds a picker for each of the service's SNI pools. To avoid a deadlock, take this picker's lock before the
	// lock of one of them.
	pools map[string]*picker
}

// set puts f in force, and returns the upstreams whose connections must be reset.
func (p *picker) set(f *frontend) map[*relay.Upstream]ResetReason {
	p.mu.Lock()
	defer p.mu.Unlock()

	upstreams, toReset := map[netip.AddrPort]*relay.Upstream{}, map[*relay.Upstream]ResetReason{}
	for _, backend := range f.service.Backends {
		upstream := p.upstreams[backend.Address]
		if upstream == nil {
			key := f.key(backend.Address)
			upstream = &relay.Upstream{Address: backend.Address, Pool: f.pool, OnChange: func(open int) { p.forwarder.setProxied(key, open) }}
		}
		upstreams[backend.Address] = upstream
		if backend.Reset != "" {
			toReset[upstream] = backend.Reset
		}
	}
	for address, upstream := range p.upstreams {
		if upstreams[address] == nil {
			toReset[upstream] = ResetRemoved
		}
	}
	p.setPools(f, toReset)
	p.frontend, p.upstreams, p.toReset = f, upstreams, toReset
	p.setMeters()
	return toReset
}

// Pick implements [relay.Picker].
func (p *picker) Pick(client netip.AddrPort, tried []*relay.Upstream) *relay.Claim {
	if len(tried) > 0 {
		return p.pickBackend(client, tried)
	}
	p.mu.Lock()
	f := p.frontend
	p.mu.Unlock()

	if !allows(f.service.Allow, client.Addr()) {
		p.refusals.denied.Add(1)
		return relay.Denied
	}
	if parts := f.service.prefaceOf(client.Addr()); parts != (preface.Parts{}) {
		return relay.AfterPreface(parts, p.route)
	}
	if claim := p.chosenByKernel(f, client); claim != nil {
		return claim
	}
	if divert := f.service.Divert; divert.selection().Selects(client) {
		return relay.Divert(divert.starter())
	}
	return p.pickBackend(client, nil)
}

// pickBackend picks a backend for a client that has been admitted and routed, and returns the [relay.Claim] that counts
// the connection against it. If there is no backend it returns nil, and counts the refusal of a TCP client.
func (p *picker) pickBackend(client netip.AddrPort, tried []*relay.Upstream) *relay.Claim {
	p.mu.Lock()
	defer p.mu.Unlock()

	claim := p.choose(client, tried)
	if claim != nil {
		claim.ProxyHeader = preface.Version(p.frontend.service.ProxyProtocol)
	} else if !p.frontend.UDP {
		p.refusals.noTCPBackend.Add(1)
	}
	return claim
}

func allows(allowed []netip.Prefix, client netip.Addr) bool {
	client = client.Unmap().WithZone("")
	return len(allowed) == 0 || slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return p.Contains(client) })
}

func (p *picker) choose(client netip.AddrPort, tried []*relay.Upstream) *relay.Claim {
	f := p.frontend
	if len(f.members) == 0 {
		return nil
	}

	first := f.hashed(client)
	if first == maps.NoTarget {
		return nil
	}
	if hashed := p.upstreams[f.members[first].Address]; f.balance != maps.BalanceLeastConn && len(tried) == 0 && !hashed.InBackoff() {
		if f.balance == maps.BalanceLeastLoad {
			return p.lighterOfTwo(first).Acquire()
		}
		return hashed.Acquire()
	}
	best := p.leastLoaded(first, func(u *relay.Upstream) bool { return slices.Contains(tried, u) || u.InBackoff() })
	if best == nil {
		best = p.leastLoaded(first, func(u *relay.Upstream) bool { return slices.Contains(tried, u) })
	}
	if best == nil {
		return nil
	}
	return best.Acquire()
}

// chosenByKernel counts a connection against the backend that the data path picked for this client. It returns nil if
// there is none, or if the proxy has just seen that backend fail. It may wait for an Apply.
func (p *picker) chosenByKernel(f *frontend, client netip.AddrPort) *relay.Claim {
	if f.service.proxiesAll() {
		return nil
	}
	backend, ok := p.forwarder.chosenBackend(f.Listener, client)

	p.mu.Lock()
	defer p.mu.Unlock()
	upstream := p.upstreams[backend]
	switch {
	case !ok || upstream == nil || p.toReset[upstream] != "":
		return nil
	case upstream.InBackoff() && len(p.frontend.members) > 1:
		return nil
	case p.frontend.UDP:
		return upstream.Adopt()
	}
	return upstream.Acquire()
}

// leastLoaded returns the member with the fewest connections for its weight, ignoring members for which skip is
// true. The search starts at index first, and the earliest member wins a tie.
func (p *picker) leastLoaded(first int, skip func(*relay.Upstream) bool) *relay.Upstream {
	var best *relay.Upstream
	var bestLoad, bestWeight uint64

	members := p.frontend.members
	for i := range members {
		member := members[(first+i)%len(members)]
		upstream := p.upstreams[member.Address]
		if skip(upstream) {
			continue
		}
		load, weight := uint64(upstream.Open()+p.forwarder.openFlows(p.frontend.key(member.Address))), uint64(member.Weight)
		if best == nil || load*bestWeight < bestLoad*weight {
			best, bestLoad, bestWeight = upstream, load, weight
		}
	}
	return best
}

// upstream returns the upstream of a backend, or nil if no backend has that address.
func (p *picker) upstream(backend netip.AddrPort) *relay.Upstream {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.upstreams[backend]
}

// stats returns the counts of each backend that has any. Most have none, because the kernel forwards their connections.
func (p *picker) stats() map[netip.AddrPort]relay.Stats {
	p.mu.Lock()
	defer p.mu.Unlock()

	all := map[netip.AddrPort]relay.Stats{}
	for address, upstream := range p.upstreams {
		if stats := upstream.Stats(); stats != (relay.Stats{}) {
			all[address] = stats
		}
	}
	return all
}

// open counts the connections of all backends, including the backends of SNI pools.
func (p *picker) open() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, upstream := range p.upstreams {
		stats := upstream.Stats()
		n += stats.Open + stats.Adopted
	}
	for _, pool := range p.pools {
		n += pool.open()
	}
	return n
}

// recount reports each upstream's number of connections to the data path again.
func (p *picker) recount() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, upstream := range p.upstreams {
		upstream.Recount()
	}
}

// claim counts a connection that already has a backend. If the connection must be reset instead, it returns nil and the reason.
func (p *picker) claim(backend netip.AddrPort) (*relay.Claim, ResetReason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch upstream := p.upstreams[backend]; {
	case upstream == nil:
		return nil, ResetRemoved
	case p.toReset[upstream] != "":
		return nil, p.toReset[upstream]
	default:
		return upstream.Acquire(), ""
	}
}
