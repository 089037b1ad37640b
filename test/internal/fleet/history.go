package fleet

import (
	"slices"
	"strconv"
)

// version is a resource version: one of etcd's revisions. The load only creates
// objects, so a version stands for an object and for its one event.
type version uint64

// parseVersion returns 0 for invalid text, which then counts as out of order.
func parseVersion(text string) version {
	v, _ := strconv.ParseUint(text, 10, 64)
	return version(v)
}

// history is what an informer has been told. A list excuses only the events
// since the last one seen, so it cannot hide a gap in an earlier watch.
type history struct {
	reached version
	// seen ascends.
	seen   []version
	listed []span
}

type span struct{ after, through version }

func (h *history) list(v version) {
	h.listed = append(h.listed, span{h.reached, v})
	h.reached = max(h.reached, v)
}

func (h *history) bookmark(v version) { h.reached = max(h.reached, v) }

// event records an event, and reports whether it is new.
func (h *history) event(v version) bool {
	if v <= h.reached {
		return false
	}
	h.reached, h.seen = v, append(h.seen, v)
	return true
}

func (h *history) missed(written []version) []version {
	return slices.DeleteFunc(slices.Clone(written), func(v version) bool {
		_, seen := slices.BinarySearch(h.seen, v)
		return seen || slices.ContainsFunc(h.listed, func(s span) bool { return s.after < v && v <= s.through })
	})
}
