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

// group is a pool at run time, with the services that use it.
type group struct {
	config   config.Pool
	services []config.Service
	prober   *probe.Prober
	// members holds the configured backends, and after them the removed ones.
	members []pool.Member
	// lingering says which services still hold which removed members.
	lingering map[target]bool
	snapshot  pool.Snapshot
}

// target is one backend of one service.
type target struct {
	service string
	address netip.AddrPort
}

// newGroup lays a configured pool over what the data path holds behind its
// services' addresses. That alone covers a restart, a reload, and a pool that
// is renamed or swapped: what is held is adopted, and stays as a removed member
// if the pool does not list it, since leaving it out would reset it.
func newGroup(p config.Pool, services []config.Service, path dataPath, now time.Time) *group {
	g := &group{config: p, prober: probe.New(p.Health), lingering: map[target]bool{}}
	index := map[netip.AddrPort]int{}
	for i, b := range p.Backends {
		g.members = append(g.members, pool.Member{Name: b.Name, Address: b.Address, Weight: b.Weight})
		index[b.Address] = i
	}
	for _, s := range services {
		if s.Pool != p.Name {
			continue
		}
		g.services = append(g.services, s)
		for _, held := range heldBy(s, path) {
			name, record := decodeNote(held, now)
			i, known := index[held.Address]
			if !known {
				i, index[held.Address] = len(g.members), len(g.members)
				g.members = append(g.members, pool.Member{Name: g.freeName(name, held.Address), Address: held.Address, Removed: true})
			}
			if g.members[i].Adopt == nil {
				g.members[i].Adopt = &record
			}
			if g.members[i].Removed {
				g.lingering[target{s.Name, held.Address}] = true
			}
		}
	}
	return g
}

func heldBy(s config.Service, path dataPath) []l4.Backend {
	var held []l4.Backend
	for _, listen := range s.Listen {
		held = append(held, path.Backends(s.Protocol, listen)...)
	}
	return held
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
		m.Connections, m.LastPayload = 0, seen.payload[m.Address]
		for _, s := range g.services {
			m.Connections += seen.stats[target{s.Name, m.Address}].Connections
		}
	}
	g.snapshot = pool.Decide(g.snapshot, pool.Signals{Policy: g.policy(), Members: g.members, Probes: probes}, now)
}

func (g *group) policy() pool.Policy {
	p := pool.Policy{DrainTimeout: g.config.DrainTimeout, SlowStart: g.config.SlowStart}
	if h := g.config.Health; h.Type != config.ProbeNone {
		p.Interval, p.Rise, p.DownAfter = h.Interval, h.Rise, h.DownAfter
	}
	return p
}

// backendsOf returns the members that a service of the group holds.
func (g *group) backendsOf(service string) []pool.Backend {
	return slices.DeleteFunc(slices.Clone(g.snapshot.Backends), func(b pool.Backend) bool {
		return b.Removed && !g.lingering[target{service, b.Address}]
	})
}

// desired returns what the data path should do for a service of the group.
func (g *group) desired(s config.Service) l4.Service {
	service := l4.Service{
		Name: s.Name, Listen: s.Listen, Protocol: s.Protocol, Forward: s.Forward,
		Balance: s.Balance, Sources: s.Sources, IdleTimeout: s.IdleTimeout,
	}
	for _, b := range g.backendsOf(s.Name) {
		backend := l4.Backend{Address: b.Address, Weight: b.EffectiveWeight, Note: encodeNote(b.Name, b.Record)}
		switch {
		case b.State == pool.Down:
			backend.Reset = l4.ResetDown
		case b.Expired:
			backend.Reset = l4.ResetDrainTimeout
		}
		service.Backends = append(service.Backends, backend)
	}
	return service
}

// sameEffect reports whether two snapshots ask the same of the data path.
func sameEffect(a, b pool.Snapshot) bool {
	return slices.EqualFunc(a.Backends, b.Backends, func(a, b pool.Backend) bool {
		return a.Address == b.Address && a.Record == b.Record && a.EffectiveWeight == b.EffectiveWeight && a.Expired == b.Expired
	})
}
