package maps

import (
	"testing"
	"time"
)

// The proxy's event loops call these methods, so a wait would stall every proxied connection.
func TestLoadsNeedNotWaitForAnApply(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 10)
	r.connect(0)
	r.mu.Lock()
	defer r.mu.Unlock()

	flows := make(chan int, 1)
	go func() {
		r.SetRelayed(r.key(0), 1)
		r.SetRelayedActivity(r.key(0), r.Activity(r.key(0)))
		flows <- r.OpenFlows(r.key(0))
	}()
	select {
	case got := <-flows:
		if got != 1 {
			t.Errorf("the target has %d flows, want 1", got)
		}
	case <-time.After(5 * time.Second):
		t.Error("the calls wait for the lock that Apply holds")
	}
}
