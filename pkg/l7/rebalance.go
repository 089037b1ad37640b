package l7

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/even"
)

// Each round moves an eighth of the watches that a backend had as it began to leave, and at least four.
// That empties it in four seconds, well within a usual shutdown delay.
const leavingShare, leavingFloor = 8, 4

// RebalanceOptions modifies [Proxy.Rebalance].
type RebalanceOptions struct {
	// DryRun moves nothing.
	DryRun bool
}

// Moves counts what was taken from one backend.
type Moves struct {
	Pool string
	From netip.AddrPort
	// Connections were sent GOAWAY, and Watches were ended after a complete event.
	Connections, Watches int
}

// Rebalance does at once, and with the fewest moves, what [GoAway.Rebalance] and
// [Service.MoveWatches] do over time, whether or not they are set. It levels the
// pools of a service by moving that service's clients alone.
func (p *Proxy) Rebalance(name string, options RebalanceOptions) []Moves {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, taken, going := time.Now(), map[loadKey]int{}, map[movable]bool{}
	// Clients come first, since a pinned client's watches can move only once it has.
	for _, by := range rebalancedKinds {
		found := p.findCandidates(func(s *service, _ loadKind) bool { return s.Name == name }, going, now)
		for _, pool := range p.plan.pools {
			counts := even.Fewest(pool.withMovables(pool.members(by, now), by, found))
			for i, t := range pool.endpoints {
				from := loadKey{t.backend, by}
				taken[from] = counts[i]
				for _, m := range found[from][:counts[i]] {
					going[m] = true
				}
			}
			if !options.DryRun {
				pool.take(counts, by, found, now)
			}
		}
	}
	return p.plan.listMoves(taken)
}

func (p *plan) listMoves(taken map[loadKey]int) (all []Moves) {
	for _, name := range slices.Sorted(maps.Keys(p.pools)) {
		for _, t := range p.pools[name].endpoints {
			m := Moves{Pool: name, From: t.address, Connections: taken[loadKey{t.backend, pinnedClients}], Watches: taken[loadKey{t.backend, watches}]}
			if m.Connections+m.Watches > 0 {
				all = append(all, m)
			}
		}
	}
	return all
}

// rebalancedKinds holds the kinds of load that stay where they are unless they are moved.
var rebalancedKinds = [...]loadKind{pinnedClients, watches}

// rebalances reports whether the service has asked for a kind of load to be kept level.
func (s *service) rebalances(by loadKind) bool {
	return by == pinnedClients && s.GoAway.Rebalance || by == watches && s.MoveWatches
}

// round makes the moves that are due, and sets the timer for the next round. It looks for candidates
// only if the counts show that a move is due.
func (p *Proxy) round() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	defer p.rounds.Reset(even.Round)

	now := time.Now()
	found := sync.OnceValue(func() candidates { return p.findCandidates((*service).rebalances, nil, now) })
	emptying := p.drainLeaving(found)
	for name, pool := range p.plan.pools {
		for _, by := range rebalancedKinds {
			// Watches that leave a backend go to the emptiest ones, which may even the load by itself.
			if !pool.rebalances[by] || by == watches && emptying[name] {
				continue
			}
			if members, pacer := pool.members(by, now), &pool.pacers[by]; pacer.Wants(members) {
				pool.take(pacer.Next(pool.withMovables(members, by, found())), by, found(), now)
			}
		}
	}
}

// drainLeaving moves some watches off each backend that is leaving, and returns the pools in which it moved any.
func (p *Proxy) drainLeaving(found func() candidates) map[string]bool {
	pools := map[string]bool{}
	for _, b := range p.backends {
		open := int(b.load[watches].Load())
		if !b.leaving || open == 0 || !p.plan.movesWatches {
			b.pace = 0
			continue
		}
		b.pace = max(b.pace, leavingFloor, (open+leavingShare-1)/leavingShare)
		movables := found()[loadKey{b, watches}]
		moveAll(movables[:min(b.pace, len(movables))], GoAwayDrain)
		pools[b.pool] = pools[b.pool] || len(movables) > 0
	}
	return pools
}

// members returns the endpoints' loads as they will be once earlier moves are complete.
func (p *pool) members(by loadKind, now time.Time) []even.Member {
	members := make([]even.Member, len(p.endpoints))
	for i, t := range p.endpoints {
		members[i] = even.Member{Load: int(t.load[by].Load()), Weight: p.weights.Of(i)}
	}
	p.pacers[by].Expect(members, p.turns[by].Load(), now)
	return members
}

func (p *pool) withMovables(members []even.Member, by loadKind, found candidates) []even.Member {
	for i, t := range p.endpoints {
		members[i].Movable = len(found[loadKey{t.backend, by}])
	}
	return members
}

// take moves counts[i] candidates off the pool's endpoint i.
func (p *pool) take(counts []int, by loadKind, found candidates, now time.Time) {
	for i, t := range p.endpoints {
		moveAll(found[loadKey{t.backend, by}][:counts[i]], GoAwayRebalance)
		p.pacers[by].Moved(counts[i], now)
	}
}

func moveAll(movables []movable, reason GoAwayReason) {
	for _, m := range movables {
		m.owner().Do(func() { m.move(reason) })
	}
}
