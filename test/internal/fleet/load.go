package fleet

import (
	"fmt"
	"slices"
	"strings"
)

// Even is the highest skew that counts as even.
const Even = 1.1

// Load is a count for each of several equal servers. It shares no code with lbd's own arithmetic, which it
// checks.
type Load []int

// Total is the sum.
func (l Load) Total() (n int) {
	for _, count := range l {
		n += count
	}
	return n
}

// Skew is the largest count over the mean, and 1 with no load.
func (l Load) Skew() float64 {
	if l.Total() == 0 {
		return 1
	}
	return float64(slices.Max(l)*len(l)) / float64(l.Total())
}

// FewestMoves is how many must change servers for the skew to reach [Even], or
// to come as near as whole numbers allow.
func (l Load) FewestMoves() (moves int) {
	total := l.Total()
	most := max(int(Even*10)*total/(10*len(l)), (total+len(l)-1)/len(l))
	for _, count := range l {
		moves += max(0, count-most)
	}
	return moves
}

// String gives the counts, as in "45/45/0".
func (l Load) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]int(l)), "[]"), " ", "/")
}
