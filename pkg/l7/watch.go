package l7

import (
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

// maxCustomResources bounds the custom resources that are remembered of an endpoint.
const maxCustomResources = 4096

// openWatch is an attempt that answers a Kubernetes watch, in an encoding whose events
// can be told apart.
type openWatch struct {
	*watch.Follower
	attempt *attempt
	custom  watch.Custom
	// ending is set once the watch is to end after its current event, and says why.
	ending GoAwayReason
}

// admit returns the part of the next data that the client is to get, and whether
// the watch ends there.
func (v *openWatch) admit(p []byte) (admitted []byte, end bool) {
	for n := 0; n < len(p); {
		n += v.Take(p[n:], v.owner().Now())
		if v.ending != "" && v.AtEventBoundary() {
			return p[:n], true
		}
	}
	return p, false
}

func (v *openWatch) owner() *worker { return v.attempt.exchange.client.worker }

// move ends the watch as its server would, and its client then opens another.
func (v *openWatch) move(reason GoAwayReason) {
	if v.attempt.over || v.ending != "" {
		return
	}
	v.attempt.countAs(longStreams) // its successor counts as the watch from now on
	v.ending = reason
	if v.AtEventBoundary() {
		v.end(nil)
	}
}

// survives reports whether the watch can end cleanly although its backend was lost. After a reset an
// informer lists afresh, and all of that backend's would do so at once.
func (v *openWatch) survives() bool {
	_, resumes := v.Position(v.owner().Now())
	return resumes && v.AtEventBoundary() && v.attempt.exchange.client.service.MoveWatches
}

// end sends the rest of the last event, and ends the response.
func (v *openWatch) end(rest []byte) {
	x := v.attempt.exchange
	v.owner().counts.watchMoves[goAwayKey{x.client.service.Name, v.ending}]++
	v.attempt.abandon(http2.ErrCodeCancel)
	x.down.Data(rest, true)
	x.answered = true
	x.finish(nil)
}

// customResources holds when an endpoint first served each custom resource.
type customResources struct {
	mu    sync.Mutex
	since map[watch.Custom]time.Time
}

func (c *customResources) add(custom watch.Custom, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.since[custom]; !known && len(c.since) < maxCustomResources {
		c.since[custom.Clone()] = now
	}
}

// follows returns the time by which the endpoint had begun to follow a resource in
// etcd, or false if it may not have.
func (t *endpoint) follows(custom watch.Custom) (since time.Time, known bool) {
	if custom == (watch.Custom{}) {
		return t.since, true
	}
	t.customResources.mu.Lock()
	defer t.customResources.mu.Unlock()
	since, known = t.customResources.since[custom]
	return since, known
}
