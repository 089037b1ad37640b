package readiness

import (
	"context"
	"fmt"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

const (
	// crashLimit is how many processes in a row must crash within stableAfter of their start before the node gives up its traffic.
	crashLimit  = 3
	stableAfter = 30 * time.Second
)

var errCrashing = fmt.Errorf("lbd has crashed soon after each of its last starts, and takes traffic again once it has run for %v; the log has the cause", stableAfter)

// SetCrashes says how many processes in a row have crashed soon after their start. If they are too many, the node is unready
// until [Gate.AwaitStable] returns, and SetCrashes calls attract with false. Call it before the first Apply. That would
// otherwise renew the routed addresses, so that a node whose lbd never stays up would keep its traffic for ever.
func (g *Gate) SetCrashes(crashes int, attract func(bool)) {
	if crashes >= crashLimit {
		g.crashing.Store(true)
		g.log.Error("not ready; this node should get no traffic", "error", errCrashing, "crashes", crashes)
		attract(false)
	}
}

// AwaitStable returns once the process has run for long enough that a crash would not count, or when ctx ends.
func (g *Gate) AwaitStable(ctx context.Context) {
	if sleep.For(ctx, stableAfter) == nil && g.crashing.Swap(false) {
		g.log.Info("the fault has passed")
		sleep.Wake(g.changed)
	}
}
