package probe

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// turnsPerCPU is how many probes may have a turn at once, for each CPU.
	turnsPerCPU = 64
	// shortestTurn is how long a probe keeps its turn at least, unless it ends. So
	// frozen backends leave each CPU 12,800 turns a second, which is more than it can use.
	shortestTurn = 5 * time.Millisecond
)

// Gate lets probes start, in order of arrival, no faster than the process gets
// through them. A probe has a turn until it ends, or until the process has caught up
// with its work: what the probe then waits for is its backend, which costs no CPU.
type Gate struct {
	turns   chan struct{}
	skipped func(probes int)
	// catchUp returns once the goroutines that were ready to run have done so.
	catchUp func()
}

// NewGate returns a gate for all the watchers of a process. They call skipped when a
// wait for a turn has taken the place of later probes. It must not block.
func NewGate(skipped func(probes int)) *Gate {
	return &Gate{turns: make(chan struct{}, turnsPerCPU*runtime.GOMAXPROCS(0)), skipped: skipped, catchUp: runtime.Gosched}
}

// enter waits for a turn, which is to be used by hold. It fails only if ctx ends.
func (g *Gate) enter(ctx context.Context, interval time.Duration) bool {
	select {
	case g.turns <- struct{}{}:
		return true
	default:
	}
	began := time.Now()
	select {
	case g.turns <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if missed := int(time.Since(began) / interval); missed > 0 {
		g.skipped(missed)
	}
	return true
}

// hold runs probe, and ends its turn.
func (g *Gate) hold(probe func()) {
	leave := sync.OnceFunc(func() { <-g.turns })
	defer leave()
	defer time.AfterFunc(shortestTurn, func() {
		g.catchUp()
		leave()
	}).Stop()
	probe()
}
