// Package even works out what to move so that a pool's load is level.
//
// A move ends a connection or a watch. Nobody chooses where its client goes next:
// the successor is placed like any other, on the member with the least load for
// its weight.
package even

import "slices"

// Limit is the greatest skew that counts as even.
const Limit = 1.1

// Member is a backend that takes new work.
type Member struct {
	// Load is what it carries, and Movable how much of that may be moved.
	Load, Movable int
	// Weight is above zero.
	Weight uint32
}

func (m Member) density() float64 { return m.densityWith(0) }

func (m Member) densityWith(change int) float64 { return float64(m.Load+change) / float64(m.Weight) }

// Skew is the largest load per unit of weight, over the mean. An idle pool has 1.
func Skew(members []Member) float64 {
	s, skew := newScales(members), 1.0
	for _, m := range members {
		skew = max(skew, s.excess(m))
	}
	return skew
}

// Fewest returns how much to take from each member to reach [Limit], or to come
// as near as moves can.
func Fewest(members []Member) []int {
	s := newScales(members)
	for s.move(Limit) {
	}
	return s.taken
}

// scales is a copy of a pool on which moves are tried out.
type scales struct {
	members      []Member
	taken        []int
	load, weight float64
}

func newScales(members []Member) *scales {
	s := &scales{members: slices.Clone(members), taken: make([]int, len(members))}
	for _, m := range members {
		s.load += float64(m.Load)
		s.weight += float64(m.Weight)
	}
	return s
}

// excess is a member's load over its fair share. It divides once, so that 33 of 30
// is exactly Limit.
func (s *scales) excess(m Member) float64 {
	if s.load == 0 {
		return 1
	}
	return float64(m.Load) * s.weight / (float64(m.Weight) * s.load)
}

// move takes one from the fullest member that can give, if its excess is over above
// and the successor would be better off.
func (s *scales) move(above float64) bool {
	from := -1
	for i, m := range s.members {
		if m.Movable > 0 && (from < 0 || m.density() > s.members[from].density()) {
			from = i
		}
	}
	if from < 0 || s.excess(s.members[from]) <= above {
		return false
	}
	giver, taker := &s.members[from], lightest(s.members)
	comesBack := giver.densityWith(-1) <= taker.density()
	if comesBack || taker.densityWith(+1) >= giver.density() {
		return false
	}
	giver.Load--
	giver.Movable--
	taker.Load++
	s.taken[from]++
	return true
}

// place gives each of n successors to the lightest member, if there is one.
func place(members []Member, n int) {
	for ; n > 0 && len(members) > 0; n-- {
		lightest(members).Load++
	}
}

// lightest breaks ties in favour of the member that one more would burden least.
func lightest(members []Member) *Member {
	best := &members[0]
	for i := range members {
		m := &members[i]
		if m.density() < best.density() || m.density() == best.density() && m.Weight > best.Weight {
			best = m
		}
	}
	return best
}
