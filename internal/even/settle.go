package even

import "slices"

// Settle returns each member's load once taken has left it, and all the successors have come.
func Settle(members []Member, taken []int) []int {
	members = slices.Clone(members)
	away := 0
	for i, n := range taken {
		members[i].Load -= n
		away += n
	}
	place(members, away)
	loads := make([]int, len(members))
	for i, m := range members {
		loads[i] = m.Load
	}
	return loads
}
