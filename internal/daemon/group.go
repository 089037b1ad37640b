package daemon

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/pkg/l4"
)

// group is a pool at run time.
type group struct {
	config config.Pool
	// services holds those for which the L4 tier holds the pool.
	services []config.Service
	// proxied is set once a service has used the pool at L7. It stays set, since
	// requests may outlast that use.
	proxied bool
	// removed is set when the pool has left the config, and with it every member.
	removed bool
	prober  *probe.Prober
	// members holds the configured backends, and after them the removed ones.
	members []pool.Member
	// lingering says which services still hold which removed members at L4.
	lingering map[target]bool
	snapshot  pool.Snapshot
}

// target is one backend of one service.
type target struct {
	service string
	address netip.AddrPort
}

// newGroups returns the groups that follow those of the running plan, undecided.
// A pool that leaves the config stays while the L7 tier may have requests on it.
func newGroups(cfg *config.Config, running plan, path dataPath, now time.Time) []*group {
	var groups []*group
	for _, p := range cfg.Pools {
		g := newGroup(p, running.group(p.Name))
		for _, s := range cfg.Services {
			g.proxied = g.proxied || s.L7 != nil && slices.Contains(s.Pools(), p.Name)
			if s.L4Pool() == p.Name {
				g.adopt(s, path, now)
			}
		}
		groups = append(groups, g)
	}
	for _, old := range running.groups {
		if old.proxied && cfg.Pool(old.config.Name) == nil {
			emptied := old.config
			emptied.Backends = nil
			g := newGroup(emptied, old)
			g.removed = true
			groups = append(groups, g)
		}
	}
	return groups
}

// newGroup carries on from old, unless that is nil.
func newGroup(p config.Pool, old *group) *group {
	g := &group{config: p, prober: probe.New(p.Health), lingering: map[target]bool{}}
	for _, b := range p.Backends {
		g.members = append(g.members, pool.Member{Name: b.Name, Address: b.Address, Weight: b.Weight})
	}
	if old == nil {
		return g
	}
	g.snapshot, g.proxied = old.snapshot, old.proxied
	if old.proxied {
		for _, m := range old.members {
			g.keep(m.Name, m.Address)
		}
	}
	return g
}

// adopt lays the pool over what the data path holds behind a service's addresses.
// That alone covers a restart, a reload, and a pool that is renamed or swapped:
// what is held is adopted, and kept, since leaving it out would reset it.
func (g *group) adopt(s config.Service, path dataPath, now time.Time) {
	g.services = append(g.services, s)
	for _, held := range heldBy(s, path) {
		name, record := decodeNote(held, now)
		m := g.keep(name, held.Address)
		if m.Adopt == nil {
			m.Adopt = &record
		}
		if m.Removed {
			g.lingering[target{s.Name, held.Address}] = true
		}
	}
}

func heldBy(s config.Service, path dataPath) []l4.Backend {
	var held []l4.Backend
	for _, listen := range s.Listen {
		held = append(held, path.Backends(s.Protocol, listen)...)
	}
	return held
}

// keep returns the member at an address, which it adds as a removed one if need be.
func (g *group) keep(name string, address netip.AddrPort) *pool.Member {
	i := slices.IndexFunc(g.members, func(m pool.Member) bool { return m.Address == address })
	if i < 0 {
		i = len(g.members)
		g.members = append(g.members, pool.Member{Name: g.freeName(name, address), Address: address, Removed: true})
	}
	return &g.members[i]
}

// freeName keeps names unique when a removed member's has gone to a new address.
func (g *group) freeName(name string, address netip.AddrPort) string {
	for slices.ContainsFunc(g.members, func(m pool.Member) bool { return m.Name == name }) {
		name += "@" + address.String()
	}
	return name
}

// decide advances the snapshot, and forgets removed members that have finished.
func (g *group) decide(probes []pool.Probe, seen traffic, now time.Time) {
	for _, b := range g.snapshot.Backends {
		if b.Finished {
			g.members = slices.DeleteFunc(g.members, func(m pool.Member) bool { return m.Removed && m.Address == b.Address })
		}
	}
	for i := range g.members {
		m := &g.members[i]
		m.Connections, m.LastPayload = g.carried(m.Address, seen.reading).Connections, seen.payload[m.Address]
		m.LastPacket = g.lastPacket(m.Address, seen)
	}
	g.snapshot = pool.Decide(g.snapshot, pool.Signals{Policy: g.policy(), Members: g.members, Counted: seen.at, Probes: probes}, now)
}

// finished reports whether the pool has left the config and has no member left.
func (g *group) finished() bool { return g.removed && len(g.members) == 0 }

func (g *group) policy() pool.Policy {
	p := pool.Policy{DrainTimeout: g.config.DrainTimeout, SlowStart: g.config.SlowStart}
	if h := g.config.Health; h.Type != config.ProbeNone {
		p.Interval, p.Rise, p.DownAfter = h.Interval, h.Rise, h.DownAfter
	}
	return p
}

// backendsOf returns the members that the L4 tier holds for one of g.services.
func (g *group) backendsOf(service string) []pool.Backend {
	return slices.DeleteFunc(slices.Clone(g.snapshot.Backends), func(b pool.Backend) bool {
		return b.Removed && !g.lingering[target{service, b.Address}]
	})
}
