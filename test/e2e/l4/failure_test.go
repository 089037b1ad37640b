package l4

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestFrozenBackendsClientsAreReset(t *testing.T) {
	rig.Parallel(t)
	rig.InEveryMode(t, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m)
		victims, others := r.Open(600).Split(t, "b1")
		// The idle ones have sent even their delayed ACKs by the time of the freeze.
		time.Sleep(500 * time.Millisecond)

		frozen := time.Now()
		backends[0].Freeze()
		waiting := victims[:len(victims)/2]
		for _, c := range waiting {
			_, err := fmt.Fprintln(c, "anyone there?")
			rig.Check(t, err)
		}

		const limit = rig.DownAfter + 2*time.Second
		first, last := victims.AwaitResets(t, frozen)
		t.Logf("%d waiting and %d idle clients were reset from %v to %v after the freeze (limit %v)",
			len(waiting), len(victims)-len(waiting), rig.Round(first), rig.Round(last), limit)
		if last > limit {
			t.Error("that is too late")
		}
		// The silence may have begun with the last probe before the freeze.
		if earliest := rig.DownAfter - 2*rig.ProbeInterval; first < earliest {
			t.Errorf("that is too early: want at least %v", earliest)
		}

		rig.Check(t, r.HasState("b1", rig.Down))
		others.ExpectAlive(t, "another backend froze")
		expectNoNewConnections(r, "b1")
		r.AwaitConnections("b1", 0)
		if got := r.Status().Resets["down"]; got != uint64(len(victims)) {
			t.Errorf("lbd counts %d resets, want %d", got, len(victims))
		}

		rig.Check(t, backends[0].Process.Signal(syscall.SIGCONT))
		r.AwaitState(rig.Ready, "b1")
		if got := r.Sample(100); got["b1"] == 0 {
			t.Errorf("b1 thawed, yet new connections went to %v", got)
		}
	})
}

func TestWithAllBackendsUnreadyNothingIsReset(t *testing.T) {
	rig.Parallel(t)
	const drainTimeout = 5 * time.Second
	rig.InEveryMode(t, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m, rig.WithPoolKey("drainTimeout", drainTimeout))
		held := r.Open(300)

		made := 0
		rig.During(t, func() {
			for _, b := range backends {
				b.TurnUnready()
			}
			r.AwaitState(rig.Draining, "b1", "b2", "b3")
			time.Sleep(max(rig.DownAfter, drainTimeout) + 2*time.Second)
		}, func() error {
			made++
			return connectAvoiding(r)
		})

		if !r.Status().Pools[0].FailOpen {
			t.Error("the pool does not report failing open")
		}
		if got := r.Sample(200); len(got) != len(backends) {
			t.Errorf("new connections went to %v, want all three backends", got)
		}
		held.ExpectAlive(t, "all backends turned unready")
		r.ExpectNoResets()
		t.Logf("%d idle connections outlasted downAfter and drainTimeout, and %d new ones worked", len(held), made)
	})
}
