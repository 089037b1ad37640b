package l4

import (
	"testing"
	"time"
)

// SetMaxSilence lasts until the test ends. Call it before Open.
func SetMaxSilence(t *testing.T, d time.Duration) {
	usual := maxSilence
	maxSilence = d
	t.Cleanup(func() { maxSilence = usual })
}

// ForgetNeighbours leaves b as it is when the kernel has only just resolved them.
func ForgetNeighbours(b *Balancer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.network.neighbours)
}
