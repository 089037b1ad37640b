package probe

import (
	"context"
	"net/netip"
	"sync"
	"time"
)

// Watcher probes one backend again and again.
type Watcher struct {
	probers chan *Prober
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Watch starts a probe after delay and another every interval, whether or not the
// earlier ones have ended. report must not block.
func Watch(p *Prober, backend netip.AddrPort, delay time.Duration, report Report) *Watcher {
	ctx, stop := context.WithCancel(context.Background())
	w := &Watcher{probers: make(chan *Prober), stop: stop}
	first := time.Now().Add(delay)
	w.running.Go(func() { w.run(ctx, p, backend, first, delay, report) })
	return w
}

// Use makes later probes with p. Those under way run on, and the rhythm is kept
// unless the interval differs. It must not be called after Stop.
func (w *Watcher) Use(p *Prober) {
	w.probers <- p
}

// Stop ends the probes under way. Nothing is reported once it has returned.
func (w *Watcher) Stop() {
	w.stop()
	w.running.Wait()
}

func (w *Watcher) run(ctx context.Context, p *Prober, backend netip.AddrPort, due time.Time, delay time.Duration, report Report) {
	timer := time.NewTimer(time.Until(due))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			prober, interval := p, p.health.Interval
			w.running.Go(func() { prober.Probe(ctx, backend, report) })
			// A late probe moves no later one, or a stall would bring all watchers into step.
			due = due.Add(time.Since(due).Truncate(interval) + interval)
		case next := <-w.probers:
			if next.health.Interval != p.health.Interval {
				due = time.Now().Add(delay % next.health.Interval)
			}
			p = next
		}
		timer.Reset(time.Until(due))
	}
}
