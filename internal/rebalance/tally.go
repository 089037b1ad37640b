package rebalance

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

// tally tracks one kind of load (L4 connections, L7 connections or watches) in one pool during a rebalance.
type tally struct {
	admin.PoolRebalance
	// ready holds the status of each ready backend, in the same order as Backends. caveats holds
	// notes on the backends that are in slow start or are not ready.
	ready   []admin.Backend
	caveats []string
	// hashed is true if clients that reconnect get a backend by hash, and not the least loaded one.
	hashed bool
}

func newTally(s model.Service, poolName string, by admin.LoadKind, status admin.Status, proposed bool) *tally {
	t := &tally{PoolRebalance: admin.PoolRebalance{Pool: poolName, Measure: by, Proposed: proposed}}
	p, _ := status.Pool(poolName)
	loads := t.loads(s, status)
	for _, b := range p.Backends {
		load := loads[b.Address]
		if b.State != string(pool.Ready) || b.EffectiveWeight == 0 {
			if load > 0 && b.Standby {
				t.caveats = append(t.caveats, fmt.Sprintf("%s is a backup on standby, so the %d on it are neither counted nor moved; `lbd drain --timeout` ends them.", b.Name, load))
			} else if load > 0 {
				t.caveats = append(t.caveats, fmt.Sprintf("%s is %s, so the %d on it are neither counted nor moved.", b.Name, b.State, load))
			}
			continue
		}
		t.ready = append(t.ready, b)
		t.Backends = append(t.Backends, admin.BackendMoves{Name: b.Name, Before: load, After: load})
		if part := b.EffectiveWeight / float64(b.Weight); part < 1 {
			t.caveats = append(t.caveats, fmt.Sprintf("%s is in slow start, and counts at %.0f%% of its weight; rebalance again once that is over.", b.Name, 100*part))
		}
	}
	return t
}

// loads returns each backend's load, as the tier counts it when it picks a backend for a
// client: the service's own connections at L4, and the whole pool's load at L7.
func (t *tally) loads(s model.Service, status admin.Status) map[netip.AddrPort]int {
	loads := map[netip.AddrPort]int{}
	if t.Measure == admin.L4Connections {
		for _, b := range statusOf(s, status).Backends {
			if b.Pool == t.Pool {
				loads[b.Address] = b.Connections - b.L7
			}
		}
		return loads
	}
	p, _ := status.Pool(t.Pool)
	for _, b := range p.Backends {
		loads[b.Address] = b.L7
		if t.Measure == admin.Watches {
			loads[b.Address] = b.Watches
		}
	}
	return loads
}

// measure sets each backend's After to its load in status.
func (t *tally) measure(s model.Service, status admin.Status) {
	loads := t.loads(s, status)
	for i, b := range t.ready {
		t.Backends[i].After = loads[b.Address]
	}
}

// shift returns the entry of Backends for an address. It returns nil for a backend that was not ready when the rebalance began.
func (t *tally) shift(address netip.AddrPort) *admin.BackendMoves {
	if i := slices.IndexFunc(t.ready, func(b admin.Backend) bool { return b.Address == address }); i >= 0 {
		return &t.Backends[i]
	}
	return nil
}

// addShifts records one round of resets at L4, and returns how many connections it reset.
func (t *tally) addShifts(shifts []l4.Shift, first bool) (reset int) {
	for _, s := range shifts {
		reset += s.Reset
		if own := t.shift(s.Backend); own != nil {
			own.Moved, own.After = own.Moved+s.Reset, s.After
			if first {
				own.Before = s.Before
			}
		}
	}
	return reset
}

// addMoves records the L7 tier's moves, and sets each backend's After to the load that is expected once the clients reconnect.
func (t *tally) addMoves(moves []l7.Moves) {
	for _, m := range moves {
		if own := t.shift(m.From); own != nil && m.Pool == t.Pool {
			own.Moved = m.Connections
			if t.Measure == admin.Watches {
				own.Moved = m.Watches
			}
		}
	}
	for i, m := range t.expected() {
		t.Backends[i].After = m.Load
	}
}

func before(s admin.BackendMoves) int { return s.Before }
func after(s admin.BackendMoves) int  { return s.After }

func (t *tally) members(load func(admin.BackendMoves) int) []even.Member {
	members := make([]even.Member, len(t.Backends))
	for i, s := range t.Backends {
		weight := uint32(math.Round(t.ready[i].EffectiveWeight * pool.WeightScale))
		members[i] = even.Member{Load: load(s), Movable: load(s), Weight: weight}
	}
	return members
}

func (t *tally) skew(load func(admin.BackendMoves) int) float64 {
	return even.Skew(t.members(load))
}

// loadSkew returns the skew of the service's own [admin.Traffic.Load] among the ready backends.
func (t *tally) loadSkew(s model.Service, status admin.Status) float64 {
	rates := map[string]float64{}
	for _, b := range statusOf(s, status).Backends {
		if b.Pool == t.Pool {
			rates[b.Name] = b.Load
		}
	}
	return t.skew(func(b admin.BackendMoves) int { return even.RateLoad(rates[b.Name]) })
}

// expected returns the loads once each moved client has reconnected to the least loaded backend.
func (t *tally) expected() []even.Member {
	members, taken := t.members(before), make([]int, len(t.Backends))
	for i, s := range t.Backends {
		taken[i] = min(s.Moved, s.Before)
	}
	for i, load := range even.Settle(members, taken) {
		members[i].Load, members[i].Movable = load, load
	}
	return members
}

// away returns how many of the moved clients have not reconnected yet.
func (t *tally) away() (n int) {
	for _, s := range t.Backends {
		n += s.Before - s.After
	}
	return min(n, t.Moved())
}

// settled reports whether the measured loads show the full effect of the moves.
func (t *tally) settled() bool {
	changed := slices.ContainsFunc(t.Backends, func(s admin.BackendMoves) bool { return s.After != s.Before })
	return changed && t.away() == 0 && t.skew(after) <= max(even.Limit, even.Skew(t.expected()))
}

func (t *tally) note(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}

// report returns the result with the skews filled in, and with a note on why any imbalance remains.
func (t *tally) report() admin.PoolRebalance {
	t.Before, t.After = t.skew(before), t.skew(after)
	expected := t.expected()
	goal := even.Skew(expected)
	switch {
	case t.LoadSkew > 0 && t.away() <= 0:
		t.explainLoad()
	case t.Moved() == 0 && t.After <= even.Limit:
		t.note("Even already: nothing to move.")
	case t.hashed && t.Proposed && t.Moved() > 0:
		t.note("Under maglev without nat, clients come back by hash, so it takes several rounds and more resets than that.")
	case t.away() > 0 && t.hashed:
		t.note("Not back yet: %d. They will land by hash; rebalance again after that, not before.", t.away())
	case t.away() > 0:
		t.note("Not back yet: %d. On the lightest backends they make the skew %.2f; another rebalance before then would move too many.", t.away(), goal)
	case t.After <= even.Limit && t.hashed && t.Moved() > fewest(t.members(before)):
		t.note("Under maglev without nat, clients come back by hash. With balance: least-conn, %d would have done.", fewest(t.members(before)))
	case t.After <= even.Limit:
	case t.hashed && t.Moved() > 0:
		t.note("Under maglev without nat, clients come back by hash, and chance has left the rest; balance: least-conn would place them.")
	case goal <= even.Limit && t.Measure == admin.L7Connections:
		t.note("A connection counts until its open requests end. After that the skew is %.2f.", goal)
	case goal <= even.Limit:
		t.note("The load changed meanwhile; rebalance again.")
	default:
		t.explainRest(expected)
	}
	t.Notes = append(t.Notes, t.caveats...)
	return t.PoolRebalance
}

func fewest(members []even.Member) (moves int) {
	for _, n := range even.Fewest(members) {
		moves += n
	}
	return moves
}

// explainLoad adds a note for a service under least-load, where the connections need not be even.
func (t *tally) explainLoad() {
	switch {
	case t.Moved() == 0 && t.LoadSkew <= even.Limit:
		t.note("Even already: least-load goes by load, not by connections, so there is nothing to move.")
	case t.Moved() == 0:
		t.note("Resets would not even the load: the busiest backends have no connections to spare, so a few busy clients cause the skew.")
	case !t.Proposed:
		t.note("`lbd status` shows the new load skew after about 10 seconds.")
	}
}

// explainRest adds a note on why the moves could not bring the skew down to [even.Limit].
func (t *tally) explainRest(rest []even.Member) {
	why := map[admin.LoadKind]string{
		admin.L4Connections: "they are half-open or new, or their listen address has no lighter backend of its family",
		admin.L7Connections: "they have had their GOAWAY already, or belong to another service",
		admin.Watches:       "they are under 5 s old, might have to list again, stay with a pinned client, or belong to another service",
	}
	if stuck := fewest(rest); stuck == 0 {
		t.note("No further move would lower the skew: there are too few to share out.")
	} else {
		t.note("Could not move %d more: %s.", stuck, why[t.Measure])
	}
}
