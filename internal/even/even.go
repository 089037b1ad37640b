// Package even computes which connections or watches to move so that a pool's load is even.
//
// A move ends a connection or a watch, and the client then makes a replacement. The replacement is balanced
// like any other new one: it goes to the member with the least load for its weight.
package even

import (
	"math"
	"slices"
)

// Limit is the greatest [Skew] that counts as even: the busiest member may have 10% more than its fair share.
const Limit = 1.1

// Member is a backend that takes new work.
type Member struct {
	// Load is the member's number of connections or watches. Movable is how many of them may be moved.
	Load, Movable int
	// Weight is the backend's weight, which must be above zero.
	Weight uint32
}

func (m Member) loadPerWeight() float64 { return m.loadPerWeightAfter(0) }

func (m Member) loadPerWeightAfter(change int) float64 {
	return float64(m.Load+change) / float64(m.Weight)
}

// Skew returns the highest load per unit of weight, divided by the mean. It is 1 for an idle pool.
func Skew(members []Member) float64 {
	s, skew := newSimulation(members), 1.0
	for _, m := range members {
		skew = max(skew, s.excess(m))
	}
	return skew
}

// RateLoad converts a rate, such as packets a second, to a [Member.Load] that keeps three decimals.
func RateLoad(rate float64) int { return int(math.Round(rate * 1000)) }

// Surplus returns the fraction of each member's load that exceeds its fair share. It is 0 for a member within [Limit].
func Surplus(members []Member) []float64 {
	s, surplus := newSimulation(members), make([]float64, len(members))
	for i, m := range members {
		if excess := s.excess(m); excess > Limit {
			surplus[i] = 1 - 1/excess
		}
	}
	return surplus
}

// Fewest returns how many moves from each member bring the skew down to [Limit], or as near to it as
// possible.
func Fewest(members []Member) []int {
	s := newSimulation(members)
	for s.move(Limit) {
	}
	return s.taken
}

// simulation is a copy of a pool on which moves are tried out.
type simulation struct {
	members []Member
	// taken counts the moves from each member.
	taken []int
	// load and weight are the totals over all members.
	load, weight float64
}

func newSimulation(members []Member) *simulation {
	s := &simulation{members: slices.Clone(members), taken: make([]int, len(members))}
	for _, m := range members {
		s.load += float64(m.Load)
		s.weight += float64(m.Weight)
	}
	return s
}

// excess returns a member's load divided by its fair share. It divides only once, so that
// rounding cannot put a load of 33 with a share of 30 above Limit.
func (s *simulation) excess(m Member) float64 {
	if s.load == 0 {
		return 1
	}
	return float64(m.Load) * s.weight / (float64(m.Weight) * s.load)
}

// move simulates one move from the most loaded member that has movable load, and reports whether it did.
// It moves only if that member's excess is greater than the argument above, and the replacement would go
// to another member, which would then still have less load for its weight than the first member has now.
func (s *simulation) move(above float64) bool {
	from := -1
	for i, m := range s.members {
		if m.Movable > 0 && (from < 0 || m.loadPerWeight() > s.members[from].loadPerWeight()) {
			from = i
		}
	}
	if from < 0 || s.excess(s.members[from]) <= above {
		return false
	}
	source, destination := &s.members[from], leastLoaded(s.members)
	returnsToSource := source.loadPerWeightAfter(-1) <= destination.loadPerWeight()
	if returnsToSource || destination.loadPerWeightAfter(+1) >= source.loadPerWeight() {
		return false
	}
	source.Load--
	source.Movable--
	destination.Load++
	s.taken[from]++
	return true
}

// place adds n replacements to the members, each to the one that is least loaded at the time.
func place(members []Member, n int) {
	for ; n > 0 && len(members) > 0; n-- {
		leastLoaded(members).Load++
	}
}

// leastLoaded returns the member with the least load for its weight. A tie goes to the greater weight.
func leastLoaded(members []Member) *Member {
	best := &members[0]
	for i := range members {
		m := &members[i]
		if m.loadPerWeight() < best.loadPerWeight() || m.loadPerWeight() == best.loadPerWeight() && m.Weight > best.Weight {
			best = m
		}
	}
	return best
}

// Settle predicts each member's load once all the replacements have arrived. taken holds the number of moves from each member.
func Settle(members []Member, taken []int) []int {
	members = slices.Clone(members)
	pending := 0
	for i, n := range taken {
		members[i].Load -= n
		pending += n
	}
	place(members, pending)
	loads := make([]int, len(members))
	for i, m := range members {
		loads[i] = m.Load
	}
	return loads
}
