package probe

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// startHangingProbes sends probes that hang through a gate, each once the one before has
// come to rest. It returns a function that lists those that have started.
func startHangingProbes(t *testing.T, g *gate, probes int) (started func() []int) {
	var mu sync.Mutex
	var order []int
	for i := range probes {
		go g.pass(1, func() {
			mu.Lock()
			order = append(order, i)
			mu.Unlock()
			<-t.Context().Done()
		})
		synctest.Wait()
	}
	return func() []int {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(order)
	}
}

func allSlots() int { return slotsPerCPU * runtime.GOMAXPROCS(0) }

func TestProbesWaitInOrderWhileTheProcessIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, cpu := newGate(), make(chan struct{})
		defer close(cpu)
		g.catchUp = func() { <-cpu }
		slots := allSlots()
		started := startHangingProbes(t, &g, slots+10)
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
	})
}

func TestFrozenBackendsHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, probes := newGate(), 10*allSlots()
		started := startHangingProbes(t, &g, probes)
		time.Sleep(50 * time.Millisecond)
		if got := len(started()); got != probes {
			t.Errorf("%d probes have started, want %d", got, probes)
		}
	})
}
