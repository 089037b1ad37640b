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

// Watch starts a probe at once and another every interval, whether or not the
// earlier ones have ended. report must not block.
func Watch(p *Prober, backend netip.AddrPort, report Report) *Watcher {
	ctx, stop := context.WithCancel(context.Background())
	w := &Watcher{probers: make(chan *Prober), stop: stop}
	w.running.Go(func() { w.run(ctx, p, backend, report) })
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

func (w *Watcher) run(ctx context.Context, p *Prober, backend netip.AddrPort, report Report) {
	start := func(p *Prober) {
		w.running.Go(func() { p.Probe(ctx, backend, report) })
	}
	ticker := time.NewTicker(p.health.Interval)
	defer ticker.Stop()
	start(p)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			start(p)
		case next := <-w.probers:
			if next.health.Interval != p.health.Interval {
				ticker.Reset(next.health.Interval)
				start(next)
			}
			p = next
		}
	}
}
