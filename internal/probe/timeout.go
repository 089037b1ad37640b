package probe

import (
	"context"
	"runtime"
	"time"
)

// timeoutSteps is the number of steps in a timeout. It is well above the number of round trips that a probe makes.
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
