package probe

import (
	"context"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

// Watcher probes one backend at an interval.
type Watcher struct {
	gate    *Gate
	backend netip.AddrPort
	delay   time.Duration
	report  Report
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex // guards the remaining fields
	prober *Prober
	// due is when the next probe should start, and timer calls probe then.
	due   time.Time
	timer *time.Timer
	// queued is set while a probe waits for a slot in the gate.
	queued bool
}

// Watch starts a probe at delay after from, and another every interval, whether or not the earlier ones have ended.
// Each probe first waits for a slot in g. report must not block.
func (g *Gate) Watch(p *Prober, backend netip.AddrPort, from time.Time, delay time.Duration, report Report) *Watcher {
	w := &Watcher{gate: g, backend: backend, delay: delay, report: report, prober: p, due: from.Add(delay)}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(time.Until(w.due), w.probe)
	return w
}

// Use makes later probes use p. Probes in progress continue. The schedule changes only if the interval
// does, and then starts again at from.
func (w *Watcher) Use(p *Prober, from time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if interval := p.health.Interval; interval != w.prober.health.Interval {
		w.schedule(from.Add(w.delay % interval))
	}
	w.prober = p
}

// schedule sets when the next probe starts. The caller holds mu.
func (w *Watcher) schedule(due time.Time) {
	w.due = due
	w.timer.Reset(time.Until(due))
}

// Overdue returns a [pool.Unsent] report and true if lbd is so late in starting the next probe that the lack of
// answers could get a healthy backend marked as down. Call it before each decision about the backend's state. The
// watcher cannot send this report itself, since its goroutine is the one that is not getting to run.
func (w *Watcher) Overdue(now time.Time) (pool.Probe, bool) {
	w.mu.Lock()
	p, due := w.prober, w.due
	w.mu.Unlock()
	h := &p.health
	slack := max(h.DownAfter-h.Interval, h.Interval/2)
	if now.Sub(due) <= slack/2 {
		return pool.Probe{}, false
	}
	return pool.Probe{Address: w.backend, Source: p.source.Addr, Outcome: pool.Unsent, Detail: "cannot probe: lbd is short of CPU", Started: now}, true
}

// Stop ends the probes under way. Nothing is reported once it has returned.
func (w *Watcher) Stop() {
	w.mu.Lock()
	w.stop()
	w.timer.Stop()
	w.mu.Unlock()
	w.running.Wait()
}

// probe waits for a slot, schedules the next probe, and then makes this one.
func (w *Watcher) probe() {
	interval, ok := w.enqueue()
	if !ok {
		return
	}
	defer w.running.Done()
	growStack()
	if w.gate.enter(w.ctx, interval) {
		w.gate.hold(func() { w.advance().Probe(w.ctx, w.backend, w.report) })
	}
}

// enqueue counts a probe as running, unless the watcher has stopped or another probe is still waiting for its slot.
func (w *Watcher) enqueue() (interval time.Duration, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queued || w.ctx.Err() != nil {
		return 0, false
	}
	w.queued = true
	w.running.Add(1)
	return w.prober.health.Interval, true
}

// advance schedules the next probe, and returns the prober for this one. It is called before the probe starts, so
// that Overdue makes no report with a later Started than this probe's.
func (w *Watcher) advance() *Prober {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued = false
	// Keep to the original schedule, even if this probe is late. If the next probe were timed from now, a
	// stall of the process would leave all watchers probing at the same moments.
	if interval := w.prober.health.Interval; w.ctx.Err() == nil {
		w.schedule(w.due.Add(time.Since(w.due).Truncate(interval) + interval))
	}
	return w.prober
}

// growStack gives a new goroutine the stack that a probe needs. The runtime would otherwise double the stack
// several times during the probe, and adjust all its frames each time, which takes a twentieth of the probe's CPU time.
//
//go:noinline
func growStack() {
	var frame [6 << 10]byte
	runtime.KeepAlive(&frame)
}
