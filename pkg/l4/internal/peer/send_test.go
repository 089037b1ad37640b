package peer

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/maps"
)

func TestOnlyTheFirstRoundHasCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, from, to := newNetwork(t), newTable(1, 64).fill(0, 1), newTable(2, 64)
		from.put(flowIn(1, 3))
		lan.open(from)
		lan.open(to, 1)
		time.Sleep(10 * time.Second)
		if rounds := len(to.sweepTimes()); to.copyOf(1).Carrier != 3 || rounds < 9 || to.storeCount() > rounds+2 {
			t.Errorf("%d records in %d rounds; the third node's flow is %+v", to.storeCount(), rounds, to.copyOf(1))
		}
	})
}

func TestChangesFromBeforeASubscriberAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, from, to := newNetwork(t), newTable(1, 64), newTable(2, 64)
		ended := flowIn(0, 1)
		ended.Stage = maps.StageAborted
		from.put(ended)
		lan.open(from)
		time.Sleep(time.Second)
		lan.open(to, 1)
		time.Sleep(time.Second)
		if to.storeCount() != 0 {
			t.Errorf("%d records arrived", to.storeCount())
		}
	})
}

func TestLaterRoundsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flows = 40_000
		lan, to := newNetwork(t), newTable(2, 64)
		lan.open(newTable(1, flows).fill(0, flows))
		start := time.Now()
		lan.open(to, 1)

		time.Sleep(time.Second + changeInterval/2)
		if got := to.storeCount() - flows; got < flows*45/100 || got > flows*55/100 {
			t.Errorf("halfway through the second round, %d of its %d flows are in", got, flows)
		}
		time.Sleep(1500 * time.Millisecond)
		sweeps := to.sweepTimes()
		if len(sweeps) != 2 || to.copyCount() != flows {
			t.Fatalf("%d rounds left %d copies", len(sweeps), to.copyCount())
		}
		within(t, "the first round", sweeps[0].Sub(start), 0, 0)
		within(t, "the second round", sweeps[1].Sub(sweeps[0]), 2*time.Second, 2*time.Second+changeInterval)
	})
}

func TestRoundLength(t *testing.T) {
	for flows, want := range map[int]time.Duration{0: time.Second, 100_000: 5 * time.Second, 1 << 26: 30 * time.Second} {
		if got := roundLength(flows); got != want {
			t.Errorf("%d flows: %v, want %v", flows, got, want)
		}
	}
}

func slowStore(perFrame time.Duration) func([]maps.Record) error {
	return func([]maps.Record) error {
		time.Sleep(perFrame)
		return nil
	}
}

func TestAChangeOvertakesALongRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, from, to := newNetwork(t), newTable(1, 1<<15).fill(1, 1<<15), newTable(2, 64)
		to.beforeStore = slowStore(100 * time.Millisecond)
		lan.open(from)
		n := lan.open(to, 1)
		time.Sleep(500 * time.Millisecond)

		from.put(flowIn(0, 1))
		within(t, "the change took", eventually.True(t, patience, "it arrives", func() bool { return to.has(0) }), 0, 600*time.Millisecond)
		if p := n.peer(); p.Complete || !p.Connected || p.Lag < 500*time.Millisecond {
			t.Errorf("during the first round: %+v", p)
		}
	})
}

func TestRoundsEndUnderMoreChangesThanASubscriberTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 8192
		lan, from, to := newNetwork(t), newTable(1, slots).fill(0, 1024), newTable(2, 64)
		to.beforeStore = slowStore(200 * time.Millisecond)
		lan.open(from)
		lan.open(to, 1)
		eventually.True(t, patience, "three rounds are in", func() bool {
			from.with(func() {
				for i := range from.changed {
					from.changed[i] = 1<<64 - 1
				}
			})
			return len(to.sweepTimes()) >= 3
		})
	})
}

func TestASlowSubscriberDelaysNobodyAndGetsThePresentState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, from, quick, slow := newNetwork(t), newTable(1, 64), newTable(2, 64), newTable(3, 64)
		release := make(chan struct{})
		var newest atomic.Uint32
		slow.beforeStore = func(records []maps.Record) error {
			<-release
			if version := records[0].ClientExpects; newest.Swap(version) > version {
				t.Errorf("version %d came after a later one", version)
			}
			return nil
		}
		lan.open(from)
		q, s := lan.open(quick, 1), lan.open(slow, 1)

		const changes = 200
		flow := flowIn(0, 1)
		for range changes {
			flow.ClientExpects++
			from.put(flow)
			time.Sleep(2 * changeInterval)
			if got := quick.copyOf(0).ClientExpects; got != flow.ClientExpects || q.peer().Lag > 2*changeInterval {
				t.Errorf("the quick subscriber has version %d of %d: %+v", got, flow.ClientExpects, q.peer())
				break
			}
		}
		within(t, "the slow subscriber's lag", s.peer().Lag, 19*time.Second, 21*time.Second)

		close(release)
		time.Sleep(2 * changeInterval)
		if slow.copyOf(0) != flow || slow.storeCount() > 10 {
			t.Errorf("after %d records the slow subscriber has %+v", slow.storeCount(), slow.copyOf(0))
		}
		within(t, "its lag at the end", s.peer().Lag, 0, 2*changeInterval)
		if lan.dialsOf(1) != 2 {
			t.Errorf("%d dials, want one for each", lan.dialsOf(1))
		}
	})
}

func TestAPartitionHeals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, from, to := newNetwork(t), newTable(1, 64).fill(0, 2), newTable(2, 64)
		sender, n := lan.open(from), lan.open(to, 1)
		time.Sleep(2 * time.Second)

		lan.cut()
		from.with(func() { delete(from.flows, 0) })
		from.put(flowIn(2, 1))
		within(t, "noticing took", eventually.True(t, patience, "it notices", func() bool { return !n.peer().Connected }), peerTimeout-changeInterval, peerTimeout+changeInterval)
		if !errors.Is(n.peer().Err, errSilent) {
			t.Errorf("the cause: %v", n.peer().Err)
		}
		// The worst moment to heal is just after a dial.
		time.Sleep(time.Minute - peerTimeout + changeInterval/2)
		within(t, "the lag", n.peer().Lag, time.Minute-2*changeInterval, time.Minute+2*changeInterval)
		if n.peer().Complete || !n.Joined() || to.copyCount() != 2 || sender.subscribers() != 0 {
			t.Errorf("cut off, with %d copies, and %d subscribers at the sender", to.copyCount(), sender.subscribers())
		}

		lan.heal()
		within(t, "healing took", eventually.True(t, patience, "it heals", func() bool { return n.peer().Complete }), 0, redialAfter)
		time.Sleep(shortestRound + 2*changeInterval)
		if to.has(0) || !to.has(1) || !to.has(2) {
			t.Error("the copies are not the sender's flows")
		}
		within(t, "the lag afterwards", n.peer().Lag, 0, changeInterval)
		if n.log.count("not receiving") != 1 || n.log.count("in step") != 2 || n.rejections(ReasonMalformed) != 0 {
			t.Error("want one line for each coming and going, and no rejection")
		}
	})
}

func TestARecordThatWasHeldUpIsOlder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan, from, to := newNetwork(t), newTable(1, 64), newTable(2, 64)
		var idle atomic.Int64
		to.beforeStore = func(records []maps.Record) error {
			idle.CompareAndSwap(0, int64(records[0].Idle))
			return nil
		}
		lan.open(from)
		lan.open(to, 1)
		time.Sleep(time.Second + changeInterval/2)

		lan.cut()
		flow := flowIn(0, 1)
		flow.Idle = 5 * time.Second
		from.put(flow)
		time.Sleep(2 * time.Second)
		lan.heal()
		time.Sleep(2 * time.Second)
		within(t, "idle when held up", time.Duration(idle.Load()), 7*time.Second-changeInterval, 7*time.Second)
		within(t, "idle in a later round", to.copyOf(0).Idle, flow.Idle, flow.Idle)
	})
}

func TestDelayTellsDriftFromBacklog(t *testing.T) {
	for _, c := range []struct {
		name string
		// Per second here: how far the sender's clock goes, and how much the backlog grows.
		second, backlog time.Duration
	}{
		{"a slow clock", 950 * time.Millisecond, 0},
		{"a fast clock", 1050 * time.Millisecond, 0},
		{"a backlog", time.Second, 10 * time.Millisecond},
		{"both", 950 * time.Millisecond, 10 * time.Millisecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				clock := clock{start: time.Now()}
				var written, held, sent time.Duration
				for range 1000 {
					written, held, sent = written+time.Second, held+c.backlog, sent+c.second
					time.Sleep(written + held - clock.now())
					got, err := clock.delay(&frame{sent: sent, echo: written - changeInterval})
					if err != nil || got < held || got > held+changeInterval {
						t.Fatalf("after %v: %v, %v; want %v", written, got, err, held)
					}
				}
			})
		})
	}
}
