package l4

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/maps"
)

// sampleTime is how long a Rebalance watches the flows to find the quiet ones.
const sampleTime = time.Second

// candidate is a flow that a Rebalance may reset.
type candidate struct {
	id flowID
	// payload is how many bytes it carried within sampleTime, and idle how long it had been silent
	// before. Idle time alone would mistake a TCP keep-alive for activity.
	payload uint32
	idle    time.Duration
}

// quietestFirst watches the open flows of some targets of a service, and ranks each target's.
func (b *Balancer) quietestFirst(ctx context.Context, service string, targets quota) (map[maps.TargetKey][]candidate, error) {
	first := map[flowID]candidate{} // payload holds the flow's progress until the second reading
	err := b.visit(service, func(s flowSample) bool {
		if !s.HalfOpen && !s.Copy && targets[s.key()] > 0 {
			first[s.id] = candidate{s.id, s.progress, s.Idle}
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if sleep.For(ctx, sampleTime) != nil {
		return nil, ctx.Err()
	}

	ranked := map[maps.TargetKey][]candidate{}
	err = b.visit(service, func(s flowSample) bool {
		if c, ok := first[s.id]; ok {
			if s.Protocol == UDP {
				c.idle = s.Idle // Every datagram is payload.
			}
			ranked[s.key()] = append(ranked[s.key()], candidate{s.id, s.progress - c.payload, c.idle})
		}
		return true
	})
	for _, flows := range ranked {
		slices.SortFunc(flows, func(a, b candidate) int {
			return cmp.Or(cmp.Compare(a.payload, b.payload), cmp.Compare(b.idle, a.idle))
		})
	}
	return ranked, err
}
