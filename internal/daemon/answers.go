package daemon

import (
	"context"
	"time"

	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// skewWindow is the time over which requests count as load.
	skewWindow = 10 * time.Second
	// manyPools is where a sample becomes too dear to take every second.
	manyPools = 500
)

// answers holds samples from the start of skewWindow on. None ever changes.
type answers []sample

// sample is how many requests each member had answered by some time.
type sample struct {
	at     time.Time
	counts map[member]uint64
}

// sampleAnswers keeps c.answers up to date until ctx ends. It counts outside the lock.
func (c *controller) sampleAnswers(ctx context.Context) {
	for {
		next := sample{time.Now(), answered(c.tiers.proxy.Stats())}
		gap := time.Second
		c.mu.Lock()
		c.answers = append(c.answers, next).within(next.at)
		if len(c.ingress.groups.list) >= manyPools {
			gap *= 2
		}
		c.mu.Unlock()
		if sleep.For(ctx, gap) != nil {
			return
		}
	}
}

func (a answers) within(now time.Time) answers {
	for len(a) > 1 && now.Sub(a[0].at) > skewWindow {
		a = a[1:]
	}
	return a
}

// recent returns how many requests each member answered within skewWindow of now.
func (a answers) recent(stats l7.Stats, now time.Time) map[member]uint64 {
	counts := answered(stats)
	if a = a.within(now); len(a) > 0 {
		for key, before := range a[0].counts {
			counts[key] -= min(before, counts[key])
		}
	}
	return counts
}

func answered(stats l7.Stats) map[member]uint64 {
	counts := map[member]uint64{}
	for _, leg := range stats.Requests {
		for _, responses := range leg.Responses {
			counts[member{leg.Pool, responses.Backend}] += responses.Count
		}
	}
	return counts
}
