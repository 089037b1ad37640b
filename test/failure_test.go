package test

import (
	"fmt"
	"syscall"
	"testing"
	"time"
)

func TestFrozenBackendsClientsAreReset(t *testing.T) {
	t.Parallel()
	inEveryMode(t, func(t *testing.T, m mode) {
		r, backends := serving(t, m)
		victims, others := r.open(600).split(t, "b1")
		// The idle ones have sent even their delayed ACKs by the time of the freeze.
		time.Sleep(500 * time.Millisecond)

		frozen := time.Now()
		backends[0].freeze()
		waiting := victims[:len(victims)/2]
		for _, c := range waiting {
			_, err := fmt.Fprintln(c, "anyone there?")
			check(t, err)
		}

		const limit = downAfter + 2*time.Second
		first, last := victims.awaitResets(t, frozen)
		t.Logf("%d waiting and %d idle clients were reset from %v to %v after the freeze (limit %v)",
			len(waiting), len(victims)-len(waiting), ms(first), ms(last), limit)
		if last > limit {
			t.Error("that is too late")
		}
		// The silence may have begun with the last probe before the freeze.
		if earliest := downAfter - 2*probeInterval; first < earliest {
			t.Errorf("that is too early: want at least %v", earliest)
		}

		check(t, r.hasState("b1", down))
		others.expectAlive(t, "another backend froze")
		r.expectNoNewConnections("b1")
		r.awaitConnections("b1", 0)
		if got := r.status().Resets["down"]; got != uint64(len(victims)) {
			t.Errorf("lbd counts %d resets, want %d", got, len(victims))
		}

		check(t, backends[0].process.Signal(syscall.SIGCONT))
		r.awaitState(ready, "b1")
		if got := r.sample(100); got["b1"] == 0 {
			t.Errorf("b1 thawed, yet new connections went to %v", got)
		}
	})
}

func TestWithAllBackendsUnreadyNothingIsReset(t *testing.T) {
	t.Parallel()
	const drainTimeout = 5 * time.Second
	inEveryMode(t, func(t *testing.T, m mode) {
		r, backends := serving(t, m, withPoolKey("drainTimeout", drainTimeout))
		held := r.open(300)

		made := 0
		during(t, func() {
			for _, b := range backends {
				b.turnUnready()
			}
			r.awaitState(draining, "b1", "b2", "b3")
			time.Sleep(max(downAfter, drainTimeout) + 2*time.Second)
		}, func() error {
			made++
			return r.connectAvoiding()
		})

		if !r.status().Pools[0].FailOpen {
			t.Error("the pool does not report failing open")
		}
		if got := r.sample(200); len(got) != len(backends) {
			t.Errorf("new connections went to %v, want all three backends", got)
		}
		held.expectAlive(t, "all backends turned unready")
		r.expectNoResets()
		t.Logf("%d idle connections outlasted downAfter and drainTimeout, and %d new ones worked", len(held), made)
	})
}
