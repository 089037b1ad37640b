package relay

import (
	"slices"
	"testing"
)

func TestASetLosesOnlyTheRemovedMember(t *testing.T) {
	a, b, c := new(position), new(position), new(position)
	var s set[*position]
	for _, member := range []*position{a, b, c} {
		s.add(member)
	}
	for i, step := range []struct {
		remove *position
		wasIn  bool
		want   set[*position]
	}{
		{a, true, set[*position]{c, b}},
		{a, false, set[*position]{c, b}},
		{b, true, set[*position]{c}},
		{b, false, set[*position]{c}},
		{c, true, nil},
	} {
		if wasIn := s.remove(step.remove); wasIn != step.wasIn || !slices.Equal(s, step.want) {
			t.Fatalf("step %d reported %v and left %v, want %v and %v", i, wasIn, s, step.wasIn, step.want)
		}
	}
}
