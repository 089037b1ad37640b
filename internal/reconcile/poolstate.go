package reconcile

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/internal/traffic"
	"github.com/lbd/lbd/pkg/l4"
)

// PoolState is the run-time state of a pool, whether it comes from the config file or the cluster. It is
// created with a new plan, and the reconciler decides its members (its backends) again whenever a signal
// arrives. Once the pool has left the model, it stays as a removed pool until its last member has drained.
type PoolState struct {
	Spec *model.Pool
	// Snapshot holds the latest states of the pool's members.
	Snapshot pool.Snapshot
	// L4Services holds the services that use the pool at L4. See [model.Service.L4Pool].
	L4Services []model.Service
	// Proxied is set once a service has used the pool at L7. It stays set, since requests may
	// still be open after the service has stopped using the pool.
	Proxied bool
	// BySNI is true while an SNI route uses the pool, or the pool may still have connections from such a route. See [Plan.SNIPools].
	BySNI bool
	// Removed is set when the pool has left the model, and all its members with it.
	Removed bool
	// Drains holds the drain requests in force, with those that last longest first.
	Drains []model.DrainRequest

	// members holds the static backends, then the discovered ones, and then the removed ones.
	members []pool.Member
	// draining holds each pair of a service and a removed member that the L4 tier still has.
	draining map[model.ServiceBackend]bool
	// optional is set while the pool is only a canary, and the primary pools of its routes can
	// take all of its requests. The pool does not fail open then.
	optional bool
	prober   *probe.Prober
	// notes caches the state of each of Snapshot.Backends, encoded as a [note] for the pinned
	// maps. It is nil until the L4 tier needs it.
	notes []string
	// sources holds the NAT source addresses that are assigned to this node now.
	sources natSources
	// fromNode marks the members that a service reaches from the node's own address, although the service has NAT source addresses.
	fromNode map[model.ServiceBackend]bool
	// udpResets holds the backends whose UDP flows are to be ended now, without waiting for the drain timeout.
	udpResets map[model.ServiceBackend]l4.ResetReason
	discovery discovery
	leases    Leases
	// strayLeases describes the Leases that were meant for the pool and name none of its members.
	strayLeases string
}

// newPoolState returns a pool that has not been decided yet. It takes over the state of old, which may be nil.
func newPoolState(spec *model.Pool, old *PoolState) *PoolState {
	ps := &PoolState{Spec: spec, prober: probe.New(spec.Health)}
	for _, b := range spec.Backends {
		ps.members = append(ps.members, pool.Member{Name: b.Name, Address: b.Address, Weight: b.Weight, Backup: b.Backup})
	}
	if old == nil {
		return ps
	}
	ps.Snapshot, ps.Proxied, ps.optional, ps.sources = old.Snapshot, old.Proxied, old.optional, old.sources
	ps.BySNI = old.BySNI
	members := ps.indexMembers()
	for _, m := range old.members {
		if !m.Removed {
			members.assumeEndpoint(m)
		}
		if old.Proxied || old.BySNI || (m.Discovered || m.Host != "") && !m.Removed {
			members.keep(m)
		}
	}
	return ps
}

// emptied returns the state for a pool that has left the model: a copy that is marked as
// removed and has no configured backends. The caller must still call decide on it.
func (ps *PoolState) emptied() *PoolState {
	spec := *ps.Spec
	spec.Backends, spec.Hosts, spec.Endpoints, spec.Discovered, spec.Lease = nil, nil, nil, nil, nil
	next := newPoolState(&spec, ps)
	next.Removed = true
	return next
}

// finished reports whether the pool has left the model and has no member left.
func (ps *PoolState) finished() bool { return ps.Removed && len(ps.members) == 0 }

// atL4 reports whether the L4 tier holds the pool's backends.
func (ps *PoolState) atL4() bool { return len(ps.L4Services) > 0 || ps.BySNI }

// needsTick reports whether time or traffic may have changed the pool. If not, the reconciler's periodic tick
// skips the pool. That is true of most pools from Ingresses, so that thousands of them cost next to nothing.
func (ps *PoolState) needsTick(now time.Time) bool {
	return ps.atL4() || ps.Removed || ps.followsCluster() || ps.Snapshot.Due(now) || ps.admissionDue(now)
}

// Draining reports whether the L4 tier still holds a removed member for a service.
func (ps *PoolState) Draining(service string, address netip.AddrPort) bool {
	return ps.draining[model.ServiceBackend{Service: service, Address: address}]
}

func (ps *PoolState) setDraining(service string, address netip.AddrPort) {
	if ps.draining == nil {
		ps.draining = map[model.ServiceBackend]bool{}
	}
	ps.draining[model.ServiceBackend{Service: service, Address: address}] = true
}

// decide gathers each member's drain requests and traffic, and replaces Snapshot with the result of [pool.Decide].
func (ps *PoolState) decide(probes []pool.Probe, seen *traffic.History, now time.Time) {
	ps.forgetFinished()
	ps.fromNode = seen.FromNode
	for i := range ps.members {
		m := &ps.members[i]
		m.Paths, m.DrainRequest, m.DrainDeadline = ps.paths(m.Address), ps.describeDrain(m, now), ps.drainDeadline(m)
		m.PoolRemoved = ps.Removed
		ps.readTraffic(m, seen)
	}
	before := ps.Snapshot
	ps.Snapshot = pool.Decide(before, pool.Signals{
		Policy: ps.policy(), Members: ps.members, Counted: seen.At, Probes: probes,
		Leases: ps.leases.Heartbeats, Listed: ps.leases.Listed, Optional: ps.optional,
	}, now)
	ps.udpResets = ps.findUDPResets(seen)
	if !sameEffect(before, ps.Snapshot) {
		ps.notes = nil
	}
}

// readTraffic records in m its connections, and the latest activity between it and any of the pool's services.
func (ps *PoolState) readTraffic(m *pool.Member, seen *traffic.History) {
	m.Connections, m.LastPayload = seen.OfPool(ps.Spec.Name, ps.L4Services, m.Address).Connections, seen.LastPayload(m.Address)
	m.UDP, m.LastPacket, m.LastRefusal, m.LastUnanswered = false, time.Time{}, time.Time{}, time.Time{}
	if ps.BySNI {
		activity := seen.SNIActivity(ps.Spec.Name, m.Address)
		m.LastPacket, m.LastUnanswered = activity.LastPacket, activity.LastUnanswered
	}
	for i := range ps.L4Services {
		s := &ps.L4Services[i]
		activity := seen.Activity(s.Name, m.Address)
		m.LastPacket, m.LastUnanswered = pool.Later(m.LastPacket, activity.LastPacket), pool.Later(m.LastUnanswered, activity.LastUnanswered)
		if s.Protocol == l4.UDP {
			m.UDP, m.LastRefusal = true, pool.Later(m.LastRefusal, activity.LastRefusal)
		}
	}
}

// forgetFinished drops the removed members that have no connections left.
func (ps *PoolState) forgetFinished() {
	finished := map[netip.AddrPort]bool{}
	for i := range ps.Snapshot.Backends {
		if b := &ps.Snapshot.Backends[i]; b.Finished {
			finished[b.Address] = true
		}
	}
	if len(finished) > 0 {
		ps.members = slices.DeleteFunc(ps.members, func(m pool.Member) bool { return m.Removed && finished[m.Address] })
		maps.DeleteFunc(ps.draining, func(key model.ServiceBackend, _ bool) bool { return finished[key.Address] })
	}
}

func (ps *PoolState) policy() pool.Policy {
	p := pool.Policy{DrainTimeout: ps.Spec.DrainTimeout, SlowStart: ps.Spec.SlowStart}
	if h := ps.Spec.Health; h.Type != model.ProbeNone {
		p.Interval, p.Rise, p.DownAfter = h.Interval, h.Rise, h.DownAfter
	}
	if l := ps.Spec.Lease; l != nil && l.Selector != "" {
		p.StaleAfter, p.LeaseSource = l.StaleAfter, ps.leases.Source
	}
	return p
}
