package doctor

import (
	"context"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
)

// listingTimeout leaves the other checks time to finish after a very long list of flows.
const listingTimeout = totalTimeout * 2 / 3

// evictableFlows counts the kernel's one-shot and half-open flows. New flows evict them, so a flow table or
// a port range that is full of them needs no warning.
type evictableFlows struct {
	total int
	// forwarded leaves out the proxied flows, which hold no NAT port.
	forwarded map[model.ServiceBackend]int
}

// countEvictable reads the running lbd's whole list of flows. If that breaks off the counts
// are too low, which can add a warning but cannot hide one.
func (e *environment) countEvictable(ctx context.Context) evictableFlows {
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	counts := evictableFlows{forwarded: map[model.ServiceBackend]int{}}
	for f, err := range admin.NewClient(e.Node.StateDir).Flows(ctx, "") {
		switch {
		case err != nil:
		case !f.Proxied && (f.OneShot || f.HalfOpen):
			counts.total++
			counts.forwarded[model.ServiceBackend{Service: f.Service, Address: f.Backends[0].Address}]++
		case f.OneShot:
			counts.total++
		}
	}
	return counts
}

// isNearlyFull reports whether enough is in use for a warning. It calls evictable only if
// the answer depends on that, since listing a large table takes seconds.
func isNearlyFull(used, capacity int, evictable func() int) bool {
	return used*100 >= capacity*nearlyFull && (used-evictable())*100 >= capacity*nearlyFull
}
