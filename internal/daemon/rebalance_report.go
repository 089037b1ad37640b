package daemon

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// levelling is the account of one kind of load in one pool, during a rebalance.
type levelling struct {
	admin.PoolRebalance
	// takers goes with Backends, and bystanders holds notes on the pool's other members.
	takers     []admin.Backend
	bystanders []string
	// hashed says that successors land by hash, and not on the lightest.
	hashed bool
}

func newLevelling(s model.Service, poolName string, by admin.Measure, status admin.Status, proposed bool) *levelling {
	l := &levelling{PoolRebalance: admin.PoolRebalance{Pool: poolName, Measure: by, Proposed: proposed}}
	p, _ := status.Pool(poolName)
	loads := l.loads(s, status)
	for _, b := range p.Backends {
		load := loads[b.Address]
		if b.State != string(pool.Ready) || b.EffectiveWeight == 0 {
			if load > 0 {
				l.bystanders = append(l.bystanders, fmt.Sprintf("%s is %s, so the %d on it are neither counted nor moved.", b.Name, b.State, load))
			}
			continue
		}
		l.takers = append(l.takers, b)
		l.Backends = append(l.Backends, admin.BackendMoves{Name: b.Name, Before: load, After: load})
		if part := b.EffectiveWeight / float64(b.Weight); part < 1 {
			l.bystanders = append(l.bystanders, fmt.Sprintf("%s is in slow start, and counts at %.0f%% of its weight; rebalance again once that is over.", b.Name, 100*part))
		}
	}
	return l
}

// loads covers what each tier compares when it places a client: the service's own
// connections at L4, and the whole pool's load at L7.
func (l *levelling) loads(s model.Service, status admin.Status) map[netip.AddrPort]int {
	loads := map[netip.AddrPort]int{}
	if l.Measure == admin.L4Connections {
		for _, t := range targetsOf(s, status) {
			if t.Pool == l.Pool {
				loads[t.Address] = t.Connections - t.L7
			}
		}
		return loads
	}
	p, _ := status.Pool(l.Pool)
	for _, b := range p.Backends {
		loads[b.Address] = b.L7
		if l.Measure == admin.Watches {
			loads[b.Address] = b.Watches
		}
	}
	return loads
}

// measure sets each After from a new reading.
func (l *levelling) measure(s model.Service, status admin.Status) {
	loads := l.loads(s, status)
	for i, b := range l.takers {
		l.Backends[i].After = loads[b.Address]
	}
}

// shift returns nil for a backend that has become ready since the rebalance began.
func (l *levelling) shift(address netip.AddrPort) *admin.BackendMoves {
	if i := slices.IndexFunc(l.takers, func(b admin.Backend) bool { return b.Address == address }); i >= 0 {
		return &l.Backends[i]
	}
	return nil
}

// addShifts takes in a round at L4, and returns its resets.
func (l *levelling) addShifts(shifts []l4.Shift, first bool) (reset int) {
	for _, s := range shifts {
		reset += s.Reset
		if own := l.shift(s.Backend); own != nil {
			own.Moved, own.After = own.Moved+s.Reset, s.After
			if first {
				own.Before = s.Before
			}
		}
	}
	return reset
}

// addMoves takes in the L7 tier's, and sets each After to what they should lead to.
func (l *levelling) addMoves(moves []l7.Moves) {
	for _, m := range moves {
		if own := l.shift(m.From); own != nil && m.Pool == l.Pool {
			own.Moved = m.Connections
			if l.Measure == admin.Watches {
				own.Moved = m.Watches
			}
		}
	}
	for i, m := range l.expected() {
		l.Backends[i].After = m.Load
	}
}

func before(s admin.BackendMoves) int { return s.Before }
func after(s admin.BackendMoves) int  { return s.After }

func (l *levelling) members(load func(admin.BackendMoves) int) []even.Member {
	members := make([]even.Member, len(l.Backends))
	for i, s := range l.Backends {
		weight := uint32(math.Round(l.takers[i].EffectiveWeight * pool.WeightScale))
		members[i] = even.Member{Load: load(s), Movable: load(s), Weight: weight}
	}
	return members
}

func (l *levelling) skew(load func(admin.BackendMoves) int) float64 {
	return even.Skew(l.members(load))
}

// expected is the pool once each moved client is back, on the lightest backend.
func (l *levelling) expected() []even.Member {
	members, taken := l.members(before), make([]int, len(l.Backends))
	for i, s := range l.Backends {
		taken[i] = min(s.Moved, s.Before)
	}
	for i, load := range even.Settle(members, taken) {
		members[i].Load, members[i].Movable = load, load
	}
	return members
}

// away is how many of the moved clients have not come back.
func (l *levelling) away() (n int) {
	for _, s := range l.Backends {
		n += s.Before - s.After
	}
	return min(n, l.Moved())
}

// settled reports whether the Afters show all that the moves can do.
func (l *levelling) settled() bool {
	changed := slices.ContainsFunc(l.Backends, func(s admin.BackendMoves) bool { return s.After != s.Before })
	return changed && l.away() == 0 && l.skew(after) <= max(even.Limit, even.Skew(l.expected()))
}

func (l *levelling) note(format string, args ...any) {
	l.Notes = append(l.Notes, fmt.Sprintf(format, args...))
}

// report adds the skews, and says why the load is not even if it is not.
func (l *levelling) report() admin.PoolRebalance {
	l.Before, l.After = l.skew(before), l.skew(after)
	expected := l.expected()
	goal := even.Skew(expected)
	switch {
	case l.Moved() == 0 && l.After <= even.Limit:
		l.note("Even already: nothing to move.")
	case l.hashed && l.Proposed && l.Moved() > 0:
		l.note("Under maglev without nat, clients come back by hash, so it takes several rounds and more resets than that.")
	case l.away() > 0 && l.hashed:
		l.note("Not back yet: %d. They will land by hash; rebalance again after that, not before.", l.away())
	case l.away() > 0:
		l.note("Not back yet: %d. On the lightest backends they make the skew %.2f; another rebalance before then would move too many.", l.away(), goal)
	case l.After <= even.Limit && l.hashed && l.Moved() > fewest(l.members(before)):
		l.note("Under maglev without nat, clients come back by hash. With balance: least-conn, %d would have done.", fewest(l.members(before)))
	case l.After <= even.Limit:
	case l.hashed && l.Moved() > 0:
		l.note("Under maglev without nat, clients come back by hash, and chance has left the rest; balance: least-conn would place them.")
	case goal <= even.Limit && l.Measure == admin.L7Connections:
		l.note("A connection counts until its open requests end. After that the skew is %.2f.", goal)
	case goal <= even.Limit:
		l.note("The load changed meanwhile; rebalance again.")
	default:
		l.explainRest(expected)
	}
	l.Notes = append(l.Notes, l.bystanders...)
	return l.PoolRebalance
}

func fewest(members []even.Member) (moves int) {
	for _, n := range even.Fewest(members) {
		moves += n
	}
	return moves
}

// explainRest says why the moves stop short of the limit.
func (l *levelling) explainRest(rest []even.Member) {
	why := map[admin.Measure]string{
		admin.L4Connections: "they are half-open or new, or their listen address has no lighter backend of its family",
		admin.L7Connections: "they have had their GOAWAY already, or belong to another service",
		admin.Watches:       "they are under 5 s old, might have to list again, stay with a pinned client, or belong to another service",
	}
	if stuck := fewest(rest); stuck == 0 {
		l.note("No further move would lower the skew: there are too few to share out.")
	} else {
		l.note("Could not move %d more: %s.", stuck, why[l.Measure])
	}
}
