package even

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// pool returns members of weight 1, all of whose load is movable.
func pool(loads ...int) (members []Member) {
	for _, load := range loads {
		members = append(members, Member{Load: load, Movable: load, Weight: 1})
	}
	return members
}

// carryOut takes from the members, and places the successors.
func carryOut(members []Member, taken []int) (moves int) {
	for i, n := range taken {
		members[i].Load -= n
		members[i].Movable -= n
		moves += n
	}
	for range moves {
		leastLoaded(members).Load++
	}
	return moves
}

func TestFewest(t *testing.T) {
	for name, c := range map[string]struct {
		members []Member
		skew    float64
		taken   []int
	}{
		"no members":         {nil, 1, []int{}},
		"idle":               {pool(0, 0), 1, []int{0, 0}},
		"on the limit":       {pool(33, 33, 24), Limit, []int{0, 0, 0}},
		"after a roll":       {pool(54, 36, 0), 1.8, []int{21, 3, 0}},
		"no move would help": {pool(1, 1, 0), 1.5, []int{0, 0, 0}},
		"weights":            {[]Member{{40, 40, 1}, {0, 0, 3}}, 4, []int{29, 0}},
		"it would come back": {[]Member{{2, 2, 1}, {4, 4, 3}}, 4.0 / 3, []int{0, 0}},
		"the fullest stuck":  {[]Member{{45, 0, 1}, {45, 45, 1}, {0, 0, 1}}, 1.5, []int{0, 12, 0}},
		"few movable":        {[]Member{{90, 5, 1}, {0, 0, 1}}, 2, []int{5, 0}},
	} {
		if skew, taken := Skew(c.members), Fewest(c.members); skew != c.skew || !slices.Equal(taken, c.taken) {
			t.Errorf("%s: skew %v and moves %v, want %v and %v", name, skew, taken, c.skew, c.taken)
		}
	}
}

func TestNoMoveIsNeedlessAndNoneIsLeft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := pool(rapid.SliceOfN(rapid.IntRange(0, 300), 1, 6).Draw(t, "loads")...)
		for i := range members {
			members[i].Weight = rapid.Uint32Range(1, 4).Draw(t, "weight")
		}
		before, taken := Skew(members), Fewest(members)
		s := newSimulation(members)
		for i, m := range members {
			if m.Load -= taken[i] - 1; taken[i] > 0 && s.excess(m) <= Limit {
				t.Errorf("member %d gives %d, and one less would do", i, taken[i])
			}
		}
		carryOut(members, taken)
		if again := Fewest(members); Skew(members) > before || slices.Max(again) > 0 {
			t.Errorf("skew went from %v to %v, and %v are still to move", before, Skew(members), again)
		}
	})
}

// rounds runs a Pacer for five minutes, with successors that come so many rounds late.
func rounds(members []Member, late int) (moves, busyRounds int) {
	var p Pacer
	var placed uint64
	coming, now := map[int]int{}, time.Now()
	for round := range int(5 * time.Minute / Round) {
		for range coming[round] {
			leastLoaded(members).Load++
			placed++
		}
		now = now.Add(Round)
		expected := slices.Clone(members)
		if p.Expect(expected, placed, now); !p.Wants(expected) {
			continue
		}
		for i, n := range p.Next(expected) {
			members[i].Load, members[i].Movable = members[i].Load-n, members[i].Movable-n
			p.Moved(n, now)
			coming[round+late] += n
			moves += n
		}
		busyRounds++
	}
	return moves, busyRounds
}

func TestAPacerEvensTheLoadAndThenStops(t *testing.T) {
	for _, c := range []struct {
		loads []int
		late  int
		want  string
	}{
		{[]int{45, 45, 0}, 1, "30 moves in 15 rounds, to skew 1.00"},
		{[]int{45, 45, 0}, 12, "30 moves in 15 rounds, to skew 1.00"},
		{[]int{45, 45, 0}, 400, "30 moves in 15 rounds, to skew 1.00"},
		{[]int{34, 28, 28}, 1, "1 moves in 1 rounds, to skew 1.10"},
		{[]int{60000, 30000, 0}, 1, "30000 moves in 17 rounds, to skew 1.00"},
		{[]int{33, 33, 24}, 1, "0 moves in 0 rounds, to skew 1.10"},
	} {
		members := pool(c.loads...)
		moves, busy := rounds(members, c.late)
		if got := fmt.Sprintf("%d moves in %d rounds, to skew %.2f", moves, busy, Skew(members)); got != c.want {
			t.Errorf("%v with successors %d rounds late: %s, want %s", c.loads, c.late, got, c.want)
		}
	}
}
