package probe

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// startHangingProbes sends probes that hang through a gate, each once the one before has
// come to rest. It returns a function that lists those that have started.
func startHangingProbes(t *testing.T, g *Gate, probes int) (started func() []int) {
	var mu sync.Mutex
	var order []int
	for i := range probes {
		go func() {
			if g.enter(t.Context(), time.Second) {
				g.hold(func() {
					mu.Lock()
					order = append(order, i)
					mu.Unlock()
					<-t.Context().Done()
				})
			}
		}()
		synctest.Wait()
	}
	return func() []int {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(order)
	}
}

func TestProbesWaitInOrderWhileTheProcessIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var skipped atomic.Int64
		g, cpu := NewGate(func(probes int) { skipped.Add(int64(probes)) }), make(chan struct{})
		defer close(cpu)
		g.catchUp = func() { <-cpu }
		slots := cap(g.slots)
		started := startHangingProbes(t, g, slots+10)
		time.Sleep(3 * time.Second)
		if got := len(started()); got != slots {
			t.Fatalf("%d probes have started, want %d", got, slots)
		}
		for next := slots; next < slots+10; next++ {
			cpu <- struct{}{}
			if got := started()[slots:]; got[len(got)-1] != next || len(got) != next-slots+1 {
				t.Fatalf("of those that waited %v have started, want all up to %d", got, next)
			}
		}
		if got := skipped.Load(); got != 30 {
			t.Errorf("%d probes were skipped, want 3 for each of 10", got)
		}
	})
}

func TestFrozenBackendsHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(func(int) { t.Error("a probe was skipped") })
		probes := 10 * cap(g.slots)
		started := startHangingProbes(t, g, probes)
		time.Sleep(50 * time.Millisecond)
		if got := len(started()); got != probes {
			t.Errorf("%d probes have started, want %d", got, probes)
		}
	})
}

func TestAWatcherWithoutASlotIsOverdueAndCanBeStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, p := NewGate(func(int) {}), &Prober{}
		g.slots = nil
		p.health.Interval, p.health.DownAfter = time.Second, 6*time.Second
		w := g.Watch(p, netip.MustParseAddrPort("127.0.0.1:1"), time.Now(), 0, nil)
		defer w.Stop()
		for _, want := range []bool{false, true} {
			time.Sleep(2 * time.Second)
			w.Use(p, time.Now())
			if _, overdue := w.Overdue(time.Now()); overdue != want {
				t.Errorf("overdue is %v, want %v", overdue, want)
			}
		}
	})
}
