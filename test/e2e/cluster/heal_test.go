package cluster

import (
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// longestSyncStall is how long a sync connection may stay silent after a short cut has healed.
// TCP repeats a frame about 1.7 s into the cut, and next the receiver dials again, at 3 s.
const longestSyncStall = 1500 * time.Millisecond

func TestClusterAwaitsTheCopiesThatAShortCutHeldUp(t *testing.T) {
	rig.Parallel(t)
	p := newProxiedPair(t, rig.StandbyModes[0])
	p.toStandby.hold()
	uncopied := p.Open(10)
	p.failOver()

	sent := time.Now()
	sendLine(t, uncopied)
	if first, _ := uncopied.AwaitResets(t, sent); first < longestSyncStall {
		t.Errorf("a connection was reset after %v, when its copy could still have come", rig.Round(first))
	}
}
