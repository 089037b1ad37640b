package test

import (
	"testing"
	"time"
)

// longestSyncStall is how long a sync connection may stay silent after a short cut has healed.
// TCP repeats a frame about 1.7 s into the cut, and next the receiver dials again, at 3 s.
const longestSyncStall = 1500 * time.Millisecond

func TestClusterAwaitsTheCopiesThatAShortCutHeldUp(t *testing.T) {
	t.Parallel()
	p := newTappedPair(t, standbyModes[0])
	p.toStandby.hold()
	uncopied := p.open(10)
	p.failOver()

	sent := time.Now()
	uncopied.sendLine(t)
	if first, _ := uncopied.awaitResets(t, sent); first < longestSyncStall {
		t.Errorf("a connection was reset after %v, when its copy could still have come", ms(first))
	}
}
