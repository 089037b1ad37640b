package probe

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

// Watcher probes one backend at an interval.
type Watcher struct {
	scheduler *Scheduler
	backend   netip.AddrPort
	delay     time.Duration
	ctx       context.Context
	stop      context.CancelFunc
	// report passes a report on, unless ctx has ended. It holds reporting meanwhile.
	report    Report
	reporting sync.Mutex

	// The scheduler's mu guards the remaining fields.
	prober *Prober
	// queue holds the watcher until its next probe starts.
	queue *queue
}

// Watch starts a probe at delay after from, and another every interval, whether or not the earlier ones have ended. report must not
// block. It gets the reports that [Prober.Probe] describes, but may get no [pool.Pending] for an answer that arrives all at once.
func (s *Scheduler) Watch(p *Prober, backend netip.AddrPort, from time.Time, delay time.Duration, report Report) *Watcher {
	w := &Watcher{scheduler: s, backend: backend, delay: delay, prober: p}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.report = func(r pool.Probe) {
		w.reporting.Lock()
		defer w.reporting.Unlock()
		if w.ctx.Err() == nil {
			report(r)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(w, from.Add(delay))
	return w
}

// Use makes later probes use p. Probes in progress continue. The schedule changes only if the interval
// does, and then starts again at from. Use must not be called after Stop.
func (w *Watcher) Use(p *Prober, from time.Time) {
	w.scheduler.mu.Lock()
	defer w.scheduler.mu.Unlock()
	before := w.prober.health.Interval
	w.prober = p
	if interval := p.health.Interval; interval != before {
		w.scheduler.remove(w)
		w.scheduler.add(w, from.Add(w.delay%interval))
	}
}

// Overdue returns a [pool.Unsent] report and true if lbd is so late in starting the next probe that the lack of
// answers could get a healthy backend marked as down. Call it before each decision about the backend's state. The
// watcher cannot send this report itself, since its batch is what is not getting to run.
func (w *Watcher) Overdue(now time.Time) (pool.Probe, bool) {
	w.scheduler.mu.Lock()
	p, due := w.prober, w.queue.due
	w.scheduler.mu.Unlock()
	h := &p.health
	slack := max(h.DownAfter-h.Interval, h.Interval/2)
	if now.Sub(due) <= slack/2 {
		return pool.Probe{}, false
	}
	return pool.Probe{Address: w.backend, Source: p.source.Addr, Outcome: pool.Unsent, Detail: "cannot probe: lbd is short of CPU", Started: now}, true
}

// Stop ends the probes under way. Nothing is reported once it has returned.
func (w *Watcher) Stop() {
	w.scheduler.mu.Lock()
	w.scheduler.remove(w)
	w.scheduler.mu.Unlock()
	w.reporting.Lock()
	defer w.reporting.Unlock()
	w.stop()
}
