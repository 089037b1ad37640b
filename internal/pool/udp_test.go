package pool_test

import (
	"testing"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

func newUDPRig() *rig {
	r := newRig(2)
	r.policy.Interval = 0
	r.members[0].UDP, r.members[1].UDP = true, true
	r.wait(time.Second)
	return r
}

func (r *rig) refuseDatagram(member int) {
	r.wait(pool.Tick)
	r.members[member].LastRefusal = r.now
	r.decide()
}

func (r *rig) probeWithDatagram(outcome pool.Outcome) {
	r.wait(time.Second)
	p := r.probe(0, outcome, 0)
	p.Datagram = true
	r.decide(p)
}

// passesUntilReady counts the datagram probes that the first member needs.
func (r *rig) passesUntilReady() (passes int) {
	for ; r.snapshot.Backends[0].State != pool.Ready && passes < 100; passes++ {
		r.probeWithDatagram(pool.Passed)
	}
	return passes
}

func TestARefusingBackendNeedsPassesInARow(t *testing.T) {
	r := newUDPRig()
	r.refuseDatagram(0)
	for range 20 {
		for _, outcome := range []pool.Outcome{pool.Passed, pool.Passed, pool.Unsent, pool.Refused} {
			if r.probeWithDatagram(outcome); r.states() != "draining ready" {
				t.Fatalf("the pool is %s", r.states())
			}
		}
	}
	r.restart(time.Minute)
	if got := r.passesUntilReady(); got != 3 {
		t.Errorf("after a restart it needed %d passes, want 3", got)
	}
}

func TestPassesThatMeantNothingDoubleTheNumberNeeded(t *testing.T) {
	r := newUDPRig()
	for _, want := range []int{3, 6, 12, 24, 24} {
		if r.refuseDatagram(0); r.passesUntilReady() != want {
			t.Fatalf("it did not need %d passes", want)
		}
	}
	r.members[0].LastPayload = r.now.Add(time.Millisecond)
	if r.refuseDatagram(0); r.passesUntilReady() != 3 {
		t.Error("a backend that had served meanwhile did not need 3 passes")
	}
}

func TestAPoolThatAllRefusesFailsOpen(t *testing.T) {
	r := newUDPRig()
	r.refuseDatagram(0)
	if r.refuseDatagram(1); r.states() != "open open" {
		t.Errorf("the pool is %s", r.states())
	}
}
