package probe

import (
	"context"
	"runtime"
	"time"
)

// timeoutSteps is well above the number of times that a probe waits for its backend.
const timeoutSteps = 10

// withTimeout is like [context.WithTimeout], but does not count the time for which the process is stalled.
// It splits the timeout into steps, and yields to other goroutines after each. A stall of any length uses up
// one step, so no probe times out while its answer is waiting to be read.
func withTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	step := timeout / timeoutSteps
	first := time.AfterFunc(step, func() {
		defer cancel()
		runtime.Gosched()
		for range timeoutSteps - 1 {
			select {
			case <-ctx.Done():
				return
			case <-time.After(step):
				runtime.Gosched()
			}
		}
	})
	return ctx, func() {
		first.Stop()
		cancel()
	}
}
