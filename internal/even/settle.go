package even

import "slices"

// Settle predicts each member's load after the moves in taken, once all the replacements have arrived.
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
