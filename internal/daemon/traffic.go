package daemon

import (
	"net/netip"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

// traffic is a reading of the data path's counters.
type traffic struct {
	stats map[target]l4.BackendStats
	// payload is when each backend's replies were last seen to grow.
	payload map[netip.AddrPort]time.Time
}

func byTarget(stats l4.Stats) map[target]l4.BackendStats {
	index := make(map[target]l4.BackendStats, len(stats.Backends))
	for _, b := range stats.Backends {
		index[target{b.Service, b.Address}] = b
	}
	return index
}

// next returns the reading that follows t. A counter's first value is no sign
// of life, since it may have been pinned long ago.
func (t traffic) next(stats l4.Stats, now time.Time) traffic {
	next := traffic{stats: byTarget(stats), payload: map[netip.AddrPort]time.Time{}}
	for key, b := range next.stats {
		if before, ok := t.stats[key]; ok && b.Replies > before.Replies {
			next.payload[b.Address] = now
		} else if _, ok := next.payload[b.Address]; !ok {
			next.payload[b.Address] = t.payload[b.Address]
		}
	}
	return next
}
