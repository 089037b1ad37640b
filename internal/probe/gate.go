package probe

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// slotsPerCPU is how many probes may hold a slot at once, for each CPU.
	slotsPerCPU = 64
	// minSlotTime is the least time that an unfinished probe keeps its slot. Even if no backend answers, 64 slots that
	// are freed every 5 ms let each CPU start 12,800 probes a second. A CPU cannot process that many, so this wait
	// does not limit the rate of probes.
	minSlotTime = 5 * time.Millisecond
)

// gate is a semaphore that starts probes in order of arrival, no faster than the process has the CPU time to run them.
// A probe takes a slot to start, and releases it when its batch ends. A slow batch releases its slots earlier, once
// minSlotTime has passed and the other runnable goroutines have had their turn. By then it is only waiting for its
// backends, which costs no CPU.
type gate struct {
	slots *semaphore.Weighted
	// catchUp returns once the goroutines that were ready to run have done so.
	catchUp func()
}

func newGate() gate {
	return gate{slots: semaphore.NewWeighted(int64(slotsPerCPU * runtime.GOMAXPROCS(0))), catchUp: runtime.Gosched}
}

// pass waits for a slot for each of a batch's probes, and then calls run.
func (g *gate) pass(probes int, run func()) {
	_ = g.slots.Acquire(context.Background(), int64(probes)) // It fails only when its context ends.
	leave := sync.OnceFunc(func() { g.slots.Release(int64(probes)) })
	defer leave()
	defer time.AfterFunc(minSlotTime, func() {
		g.catchUp()
		leave()
	}).Stop()
	run()
}
