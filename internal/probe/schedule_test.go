package probe

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// portless returns a prober whose probes end at once, and send nothing.
func portless(interval time.Duration) *Prober {
	return New(model.Health{Type: model.ProbeHTTP, Interval: interval, DownAfter: 6 * interval}).From(Source{Addr: netip.IPv6Loopback()})
}

func watchMany(t *testing.T, s *Scheduler, p *Prober, count int, from time.Time) (watchers []*Watcher) {
	for range count {
		w := s.Watch(p, netip.MustParseAddrPort("[::1]:1"), from, 0, func(pool.Probe) {})
		t.Cleanup(w.Stop)
		watchers = append(watchers, w)
		synctest.Wait()
	}
	return watchers
}

func TestPlainProbesThatAreDueTogetherShareBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, plain, from := NewScheduler(func(int) {}), portless(time.Second), time.Now()
		watchers := slices.Concat(watchMany(t, s, plain, maxBatch+5, from), watchMany(t, s, plain.WithTLS(&tls.Config{}), 2, from))
		watchers[0].Use(portless(time.Minute), from)
		watchers[1].Stop()
		time.Sleep(1500 * time.Millisecond)
		synctest.Wait()
		var sizes []int
		for _, w := range watchers {
			if w.queue.due.After(time.Now()) && w.queue.watchers[0] == w {
				sizes = append(sizes, len(w.queue.watchers))
			}
		}
		if slices.Sort(sizes); !slices.Equal(sizes, []int{1, 1, 1, 3, maxBatch}) {
			t.Errorf("the next batches have %v probes, want 1 for the other interval, 1 for each with TLS, 3 and %d", sizes, maxBatch)
		}
		for _, w := range watchers {
			w.Stop()
		}
		if len(s.filling) > 0 {
			t.Errorf("%d queues outlive their watchers", len(s.filling))
		}
	})
}

func TestWatchersWithoutSlotsAreOverdueAndSkipProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var skipped atomic.Int64
		s, p := NewScheduler(func(probes int) { skipped.Add(int64(probes)) }), portless(time.Second)
		s.gate.slots.TryAcquire(int64(allSlots()))
		watchers := watchMany(t, s, p, 3, time.Now())
		for _, want := range []bool{false, true} {
			time.Sleep(2 * time.Second)
			watchers[0].Use(p, time.Now())
			if _, overdue := watchers[0].Overdue(time.Now()); overdue != want {
				t.Errorf("overdue is %v, want %v", overdue, want)
			}
		}
		watchers[2].Stop()
		s.gate.slots.Release(int64(allSlots()))
		synctest.Wait()
		if _, overdue := watchers[0].Overdue(time.Now()); overdue || skipped.Load() != 8 {
			t.Errorf("overdue is %v with %d probes skipped, want false with 4 for each of 2", overdue, skipped.Load())
		}
	})
}
