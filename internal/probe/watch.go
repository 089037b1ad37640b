package probe

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

// Watcher probes one backend again and again.
type Watcher struct {
	backend netip.AddrPort
	prober  atomic.Pointer[Prober]
	// due is when the next probe should start.
	due atomic.Pointer[time.Time]
	// repaced has a value when the interval has changed.
	repaced chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Watch starts a probe after delay and another every interval, whether or not the
// earlier ones have ended. Each waits for its turn at g. report must not block.
func (g *Gate) Watch(p *Prober, backend netip.AddrPort, delay time.Duration, report Report) *Watcher {
	ctx, stop := context.WithCancel(context.Background())
	w := &Watcher{backend: backend, repaced: make(chan struct{}, 1), stop: stop}
	w.prober.Store(p)
	w.due.Store(new(time.Now().Add(delay)))
	w.running.Go(func() { w.run(ctx, g, delay, report) })
	return w
}

// Use makes later probes with p. Those under way run on, and the rhythm is kept
// unless the interval differs.
func (w *Watcher) Use(p *Prober) {
	if w.prober.Swap(p).health.Interval != p.health.Interval {
		select {
		case w.repaced <- struct{}{}:
		default:
		}
	}
}

// Overdue returns a [pool.Unsent] report if the next probe is so late that the gap could
// soon pass for the backend's silence. Ask before each decision: a watcher that is short
// of CPU could not say so in time.
func (w *Watcher) Overdue(now time.Time) (pool.Probe, bool) {
	p := w.prober.Load()
	h := &p.health
	slack := max(h.DownAfter-h.Interval, h.Interval/2)
	if now.Sub(*w.due.Load()) <= slack/2 {
		return pool.Probe{}, false
	}
	return pool.Probe{Address: w.backend, Source: p.source.Addr, Outcome: pool.Unsent, Detail: "cannot probe: lbd is short of CPU", Started: now}, true
}

// Stop ends the probes under way. Nothing is reported once it has returned.
func (w *Watcher) Stop() {
	w.stop()
	w.running.Wait()
}

func (w *Watcher) run(ctx context.Context, gate *Gate, delay time.Duration, report Report) {
	due := *w.due.Load()
	timer := time.NewTimer(time.Until(due))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			if !gate.enter(ctx, w.interval()) {
				return
			}
			// A late probe moves no later one, or a stall would bring all watchers into step.
			interval := w.interval()
			due = due.Add(time.Since(due).Truncate(interval) + interval)
			w.due.Store(new(due)) // first, or a report from Overdue could overtake the probe's
			w.running.Go(func() {
				gate.hold(func() { w.prober.Load().Probe(ctx, w.backend, report) })
			})
		case <-w.repaced:
			due = time.Now().Add(delay % w.interval())
			w.due.Store(new(due))
		}
		timer.Reset(time.Until(due))
	}
}

func (w *Watcher) interval() time.Duration { return w.prober.Load().health.Interval }
