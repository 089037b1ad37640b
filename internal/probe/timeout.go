package probe

import (
	"context"
	"runtime"
	"time"
)

// timeoutSteps is well above the number of times that a probe waits for its backend.
const timeoutSteps = 10

// withTimeout is [context.WithTimeout] on a clock that runs slow when the process does.
// It counts steps, and after each lets all else run that is ready to. So a stall uses
// up one step however long it is, and no probe times out with its answer lying unread.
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
