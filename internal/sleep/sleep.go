// Package sleep has a wait that a context can end, and a way to wake a waiting goroutine.
package sleep

import (
	"context"
	"time"
)

// For sleeps for d. If ctx ends first, it returns the cause.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Wake wakes the goroutine that waits on a channel with room for one value. It never
// blocks, and several calls before the goroutine runs wake it once.
func Wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
