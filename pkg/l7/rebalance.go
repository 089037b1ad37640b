package l7

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/even"
)

// A round takes a share of the watches that a backend had as it began to leave, or
// a few. That empties it in four seconds, well within a usual shutdown delay.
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
	// Connections were sent GOAWAY, and Watches were ended between two events.
	Connections, Watches int
}

// Rebalance does at once, and with the fewest moves, what [GoAway.Rebalance] and
// [Service.MoveWatches] do over time, whether or not they are set. It levels the
// pools of a service by moving that service's clients alone.
func (p *Proxy) Rebalance(name string, options RebalanceOptions) []Moves {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, taken, going := time.Now(), map[burden]int{}, map[movable]bool{}
	// Clients come first, since a pinned client's watches can move only once it has.
	for _, by := range levelled {
		found := p.takeCensus(func(s *service, _ measure) bool { return s.Name == name }, going, now)
		for _, pool := range p.plan.pools {
			counts := even.Fewest(pool.withMovables(pool.members(by, now), by, found))
			for i, t := range pool.targets {
				from := burden{t.backend, by}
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

func (p *plan) listMoves(taken map[burden]int) (all []Moves) {
	for _, name := range slices.Sorted(maps.Keys(p.pools)) {
		for _, t := range p.pools[name].targets {
			m := Moves{Pool: name, From: t.address, Connections: taken[burden{t.backend, pinnedClients}], Watches: taken[burden{t.backend, watches}]}
			if m.Connections+m.Watches > 0 {
				all = append(all, m)
			}
		}
	}
	return all
}

// levelled holds the kinds of load that stay where they are unless they are moved.
var levelled = [...]measure{pinnedClients, watches}

// levels reports whether the service has asked for a kind of load to be kept level.
func (s *service) levels(by measure) bool {
	return by == pinnedClients && s.GoAway.Rebalance || by == watches && s.MoveWatches
}

// round makes the moves that are due, and sets the timer for the next. It takes
// no census while the counts show that nothing is.
func (p *Proxy) round() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	defer p.rounds.Reset(even.Round)

	now := time.Now()
	found := sync.OnceValue(func() census { return p.takeCensus((*service).levels, nil, now) })
	emptying := p.emptyLeavers(found)
	for name, pool := range p.plan.pools {
		for _, by := range levelled {
			// The watches of a backend that leaves go to the emptiest, which may be enough.
			if !pool.levels[by] || by == watches && emptying[name] {
				continue
			}
			if members, pacer := pool.members(by, now), &pool.pacers[by]; pacer.Wants(members) {
				pool.take(pacer.Next(pool.withMovables(members, by, found())), by, found(), now)
			}
		}
	}
}

// emptyLeavers returns the pools in which it moved a watch.
func (p *Proxy) emptyLeavers(found func() census) map[string]bool {
	pools := map[string]bool{}
	for _, b := range p.backends {
		open := int(b.load[watches].Load())
		if !b.leaving || open == 0 || !p.plan.movesWatches {
			b.pace = 0
			continue
		}
		b.pace = max(b.pace, leavingFloor, (open+leavingShare-1)/leavingShare)
		movables := found()[burden{b, watches}]
		moveAll(movables[:min(b.pace, len(movables))], GoAwayDrain)
		pools[b.pool] = pools[b.pool] || len(movables) > 0
	}
	return pools
}

// members returns the targets' loads as they will be once earlier moves are complete.
func (p *pool) members(by measure, now time.Time) []even.Member {
	members := make([]even.Member, len(p.targets))
	for i, t := range p.targets {
		members[i] = even.Member{Load: int(t.load[by].Load()), Weight: p.weights.Of(i)}
	}
	p.pacers[by].Expect(members, p.turns[by].Load(), now)
	return members
}

func (p *pool) withMovables(members []even.Member, by measure, found census) []even.Member {
	for i, t := range p.targets {
		members[i].Movable = len(found[burden{t.backend, by}])
	}
	return members
}

// take moves so many from each target.
func (p *pool) take(counts []int, by measure, found census, now time.Time) {
	for i, t := range p.targets {
		moveAll(found[burden{t.backend, by}][:counts[i]], GoAwayRebalance)
		p.pacers[by].Moved(counts[i], now)
	}
}

func moveAll(movables []movable, reason GoAwayReason) {
	for _, m := range movables {
		m.home().Do(func() { m.move(reason) })
	}
}
