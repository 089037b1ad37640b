// Package sleep has a wait that a context can end.
package sleep

import (
	"context"
	"time"
)

// For waits that long. If ctx ends first, it returns the cause.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
