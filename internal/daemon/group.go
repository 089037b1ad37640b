package daemon

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/pkg/l4"
)

// group is a pool at run time.
type group struct {
	config model.Pool
	// origin is nil unless the pool comes from Ingresses.
	origin *model.Pool
	// services holds those for which the L4 tier holds the pool.
	services []model.Service
	// proxied is set once a service has used the pool at L7. It stays set, since
	// requests may outlast that use.
	proxied bool
	// removed is set when the pool has left the config, and with it every member.
	removed bool
	// optional is set while it is a canary that its routes can do without.
	optional bool
	prober   *probe.Prober
	// members holds the configured backends, then the discovered ones, and then
	// the removed ones.
	members []pool.Member
	// lingering says which services still hold which removed members at L4.
	lingering map[target]bool
	snapshot  pool.Snapshot
	// notes goes with snapshot.Backends. It is nil until the L4 tier needs it.
	notes []string
	// sources and fromNode say which members get connections from which NAT sources.
	sources  heldSources
	fromNode map[target]bool
	// resets holds the UDP flows that end sooner than the snapshot says.
	resets map[target]l4.ResetReason

	found    discovery
	requests []request
	// leases means nothing unless listed is set.
	leases      []pool.Lease
	listed      bool
	leaseSource string
}

// target is one backend of one service.
type target struct {
	service string
	address netip.AddrPort
}

// newGroups returns the groups that follow those of the running plan, undecided.
// A pool that leaves the config stays while the L7 tier may have requests on it.
func newGroups(next, running plan, path dataPath, now time.Time) roster {
	cfg := next.config
	groups := newRoster(len(cfg.Pools))
	for _, p := range cfg.Pools {
		g := newGroup(p, running.groups.byName[p.Name])
		g.leaseSource = leaseSource(cfg, p)
		g.proxied = g.proxied || slices.ContainsFunc(next.layout.users[p.Name], func(s model.Service) bool { return s.L7 != nil })
		groups.add(g)
	}
	for _, s := range cfg.Services {
		if name := s.L4Pool(); name != "" {
			groups.byName[name].adopt(s, path, len(next.layout.users[name]) == 1, now)
		} else if g := formerGroup(s, running.held[s.Name]); len(heldBy(s, path)) > 0 {
			g.adopt(s, path, false, now)
			groups.add(g)
		}
	}
	for _, old := range running.groups.list {
		if old.proxied && groups.byName[old.config.Name] == nil {
			emptied := old.config
			emptied.Backends, emptied.Endpoints, emptied.Lease = nil, nil, nil
			g := newGroup(emptied, old)
			g.removed = true
			groups.add(g)
		}
	}
	return groups
}

// formerGroup is where the L4 connections of a service drain once it has only
// Ingresses, and so no pool to lay over them. old may be nil.
func formerGroup(s model.Service, old *group) *group {
	p := model.Pool{Name: s.Name + "+former", Health: model.Health{Type: model.ProbeNone}, DrainTimeout: model.DefaultDrainTimeout}
	if old != nil {
		p.DrainTimeout = old.config.DrainTimeout
	}
	return &group{config: p, removed: true, lingering: map[target]bool{}}
}

// newGroup carries on from old, unless that is nil.
func newGroup(p model.Pool, old *group) *group {
	g := &group{config: p, prober: probe.New(p.Health), lingering: map[target]bool{}}
	for _, b := range p.Backends {
		g.members = append(g.members, pool.Member{Name: b.Name, Address: b.Address, Weight: b.Weight})
	}
	if old == nil {
		return g
	}
	g.snapshot, g.proxied, g.optional = old.snapshot, old.proxied, old.optional
	g.sources = old.sources
	members := g.indexMembers()
	for _, m := range old.members {
		if !m.Removed {
			members.standIn(m)
		}
		if old.proxied || m.Discovered && !m.Removed {
			members.keep(m)
		}
	}
	return g
}

// adopt lays the pool over what the data path holds behind a service's addresses.
// That alone covers a restart, a reload, and a pool that is renamed or swapped:
// what is held is adopted, and kept, since leaving it out would reset it.
// Unless the service is the pool's sole user, what it held may not stand in for
// the pool's members, since it could get another service's traffic.
func (g *group) adopt(s model.Service, path dataPath, sole bool, now time.Time) {
	g.services = append(g.services, s)
	members := g.indexMembers()
	for _, held := range heldBy(s, path) {
		name, record := decodeNote(held, now)
		was := pool.Member{Name: name, Address: held.Address, Discovered: record.Discovered}
		if sole && mayStandIn(record) {
			members.standIn(was)
		}
		if members.keepWith(was, record).Removed {
			g.lingering[target{s.Name, held.Address}] = true
		}
	}
}

func heldBy(s model.Service, path dataPath) []l4.Backend {
	var held []l4.Backend
	for _, listen := range s.Listen {
		held = append(held, path.Backends(s.Protocol, listen)...)
	}
	return held
}

// decide advances the snapshot, and forgets removed members that have finished.
func (g *group) decide(probes []pool.Probe, seen traffic, now time.Time) {
	g.forgetFinished()
	g.fromNode = seen.fromNode
	for i := range g.members {
		m := &g.members[i]
		m.Connections, m.LastPayload = g.carried(m.Address, seen.reading).Connections, seen.payload[m.Address]
		m.LastPacket, m.DrainRequest = g.lastPacket(m.Address, seen), ""
		m.Paths = g.paths(m.Address)
		g.noteBackendErrors(m, seen)
		if r, ok := g.requestFor(*m); ok {
			m.DrainRequest = r.describe(now)
		}
	}
	before := g.snapshot
	g.snapshot = pool.Decide(before, pool.Signals{
		Policy: g.policy(), Members: g.members, Counted: seen.at, Probes: probes, Leases: g.leases, Listed: g.listed, Optional: g.optional,
	}, now)
	g.resets = g.udpResets(seen)
	if !sameEffect(before, g.snapshot) {
		g.notes = nil
	}
}

func (g *group) forgetFinished() {
	finished := map[netip.AddrPort]bool{}
	for i := range g.snapshot.Backends {
		if b := &g.snapshot.Backends[i]; b.Finished {
			finished[b.Address] = true
			for _, s := range g.services {
				delete(g.lingering, target{s.Name, b.Address})
			}
		}
	}
	if len(finished) > 0 {
		g.members = slices.DeleteFunc(g.members, func(m pool.Member) bool { return m.Removed && finished[m.Address] })
	}
}

// discovers reports whether EndpointSlices give the pool members.
func (g *group) discovers() bool { return g.config.Endpoints != nil || g.origin != nil }

// finished reports whether the pool has left the config and has no member left.
func (g *group) finished() bool { return g.removed && len(g.members) == 0 }

func (g *group) policy() pool.Policy {
	p := pool.Policy{DrainTimeout: g.config.DrainTimeout, SlowStart: g.config.SlowStart}
	if h := g.config.Health; h.Type != model.ProbeNone {
		p.Interval, p.Rise, p.DownAfter = h.Interval, h.Rise, h.DownAfter
	}
	if l := g.config.Lease; l != nil && l.Selector != "" {
		p.StaleAfter, p.LeaseSource = l.StaleAfter, g.leaseSource
	}
	return p
}
