package l4

import (
	"testing"
	"time"
)

// SetStartGrace lasts until the test ends. Call it before Open.
func SetStartGrace(t *testing.T, d time.Duration) {
	usual := startGrace
	startGrace = d
	t.Cleanup(func() { startGrace = usual })
}
