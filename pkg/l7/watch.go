package l7

import (
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

// maxCustoms bounds the custom resources that are remembered of a target.
const maxCustoms = 4096

// watched is a try that answers a Kubernetes watch, in an encoding whose events
// can be told apart.
type watched struct {
	*watch.Follower
	try    *try
	custom watch.Custom
	// ending is empty until it is to end, with its current event.
	ending GoAwayReason
}

// admit returns the part of the next data that the client is to get, and whether
// the watch ends there.
func (v *watched) admit(p []byte) (admitted []byte, end bool) {
	for n := 0; n < len(p); {
		if n += v.Take(p[n:], v.home().Now()); v.ending != "" && v.Between() {
			return p[:n], true
		}
	}
	return p, false
}

func (v *watched) home() *worker { return v.try.exchange.client.worker }

// move ends the watch as its server would, and its client then opens another.
func (v *watched) move(reason GoAwayReason) {
	if v.try.over || v.ending != "" {
		return
	}
	v.try.countAs(longStreams) // its successor counts as the watch from now on
	if v.ending = reason; v.Between() {
		v.end(nil)
	}
}

// survives reports whether the loss of its backend can be a move like any other. After
// a reset an informer lists afresh, and all of them would do so at once.
func (v *watched) survives() bool {
	_, resumes := v.Position(v.home().Now())
	return resumes && v.Between() && v.try.exchange.client.service.MoveWatches
}

// end sends the rest of the last event.
func (v *watched) end(rest []byte) {
	x := v.try.exchange
	v.home().counts.watchMoves[goAwayKey{x.client.service.Name, v.ending}]++
	v.try.abandon(http2.ErrCodeCancel)
	x.down.Data(rest, true)
	x.answered = true
	x.finish(nil)
}

// customs holds when a target first served each custom resource.
type customs struct {
	mu    sync.Mutex
	since map[watch.Custom]time.Time
}

func (c *customs) add(custom watch.Custom, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.since[custom]; !known && len(c.since) < maxCustoms {
		c.since[custom.Clone()] = now
	}
}

// follows returns the time by which the target had begun to follow a resource in
// etcd, or false if it may not have.
func (t *target) follows(custom watch.Custom) (since time.Time, known bool) {
	if custom == (watch.Custom{}) {
		return t.since, true
	}
	t.customs.mu.Lock()
	defer t.customs.mu.Unlock()
	since, known = t.customs.since[custom]
	return since, known
}
