package daemon

import (
	"cmp"
	"net/netip"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// memberIndex adds the backends of an earlier config or process to a group, each in constant time.
// It is valid until something else changes the group's members or endpoints.
type memberIndex struct {
	group *group
	// byAddress holds positions in the group's members.
	byAddress map[netip.AddrPort]int
	names     map[string]bool
	// listed holds the addresses of the group's endpoints.
	listed map[netip.AddrPort]bool
}

func (g *group) indexMembers() memberIndex {
	x := memberIndex{g, make(map[netip.AddrPort]int, len(g.members)), make(map[string]bool, len(g.members)), map[netip.AddrPort]bool{}}
	for i, m := range g.members {
		x.byAddress[m.Address], x.names[m.Name] = i, true
	}
	for _, e := range g.found.endpoints {
		x.listed[e.Address] = true
	}
	return x
}

func (x memberIndex) hasCurrent(address netip.AddrPort) bool {
	i, known := x.byAddress[address]
	return known && !x.group.members[i].Removed
}

// keep returns the member at the address of was, which it adds as a removed one if need be.
func (x memberIndex) keep(was pool.Member) *pool.Member {
	g := x.group
	if i, known := x.byAddress[was.Address]; known {
		return &g.members[i]
	}
	// Its name may have gone to a new address.
	name := was.Name
	for x.names[name] {
		name += "@" + was.Address.String()
	}
	x.byAddress[was.Address], x.names[name] = len(g.members), true
	g.members = append(g.members, pool.Member{Name: name, Address: was.Address, Removed: true, Discovered: was.Discovered})
	return &g.members[len(g.members)-1]
}

// keepWith is keep, and has the member start from record unless it has one.
func (x memberIndex) keepWith(was pool.Member, record pool.Record) *pool.Member {
	m := x.keep(was)
	if m.Name != was.Name {
		record.Lease = "" // a Lease belongs to a name
	}
	if m.Adopt == nil {
		m.Adopt = &record
	}
	return m
}

// mayStandIn reports whether a backend that an earlier process left is fit for [memberIndex.standIn].
func mayStandIn(r pool.Record) bool { return r.State == pool.Ready || r.FailOpen || r.LeaseOnly }

// standIn keeps a backend in service until the API says whether it belongs. That is
// one that was discovered, or any if the pool would otherwise have nobody.
func (x memberIndex) standIn(m pool.Member) {
	if g := x.group; g.config.Endpoints != nil && !x.listed[m.Address] && (m.Discovered || len(g.config.Backends) == 0) {
		x.listed[m.Address] = true
		g.found.endpoints = append(g.found.endpoints, model.Endpoint{Name: cmp.Or(m.Alias, m.Name), Address: m.Address, Listing: m.Listing, TCP: true, UDP: true})
	}
}
