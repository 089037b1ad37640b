package probe

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// slotsPerCPU is how many probes may hold a slot at once, for each CPU.
	slotsPerCPU = 64
	// minSlotTime is the least time that an unfinished probe keeps its slot. Even if all backends are frozen,
	// each CPU can then start 12,800 probes a second, which is more than it can process.
	minSlotTime = 5 * time.Millisecond
)

// Gate starts probes in order of arrival, no faster than the process can handle them. A probe holds a slot
// until it ends, or until the process has caught up with its work. After that the probe is only waiting for
// its backend, which costs no CPU.
type Gate struct {
	slots   chan struct{}
	skipped func(probes int)
	// catchUp returns once the goroutines that were ready to run have done so.
	catchUp func()
}

// NewGate returns a gate for all the watchers of a process. It calls skipped when a watcher has waited so
// long for a slot that it missed later probes. skipped must not block.
func NewGate(skipped func(probes int)) *Gate {
	return &Gate{slots: make(chan struct{}, slotsPerCPU*runtime.GOMAXPROCS(0)), skipped: skipped, catchUp: runtime.Gosched}
}

// enter waits for a slot, which the caller must then release by calling hold. It reports false only if ctx ends first.
func (g *Gate) enter(ctx context.Context, interval time.Duration) bool {
	select {
	case g.slots <- struct{}{}:
		return true
	default:
	}
	began := time.Now()
	select {
	case g.slots <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if missed := int(time.Since(began) / interval); missed > 0 {
		g.skipped(missed)
	}
	return true
}

// hold runs probe, and releases its slot.
func (g *Gate) hold(probe func()) {
	leave := sync.OnceFunc(func() { <-g.slots })
	defer leave()
	defer time.AfterFunc(minSlotTime, func() {
		g.catchUp()
		leave()
	}).Stop()
	probe()
}
