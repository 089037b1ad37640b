package probe

import (
	"slices"
	"sync"
	"time"
)

// Scheduler starts the probes of its watchers on time, or as soon as the process has the CPU time for them. Plain probes that
// are due at the same moment share a timer, and run as one batch.
type Scheduler struct {
	gate    gate
	skipped func(probes int)

	mu sync.Mutex // guards filling, the queues, and the watchers' schedules
	// filling holds the queue that the next plain probe with a given due time joins.
	filling map[time.Time]*queue
}

// queue holds the watchers whose next probes will be one batch.
type queue struct {
	due      time.Time
	timer    *time.Timer
	watchers []*Watcher
}

// NewScheduler returns a scheduler to be shared by every [Watcher] of the process. If watchers wait for the CPU for one probe
// interval or longer, it calls skipped with the number of probes that they missed. skipped must not block.
func NewScheduler(skipped func(probes int)) *Scheduler {
	return &Scheduler{gate: newGate(), skipped: skipped, filling: map[time.Time]*queue{}}
}

// add sets when a watcher's next probe starts. The caller holds mu.
func (s *Scheduler) add(w *Watcher, due time.Time) {
	q, plain := s.filling[due], w.prober.plain()
	if q == nil || len(q.watchers) == maxBatch || !plain {
		q = &queue{due: due}
		q.timer = time.AfterFunc(time.Until(due), func() { s.run(q) })
	}
	if plain {
		s.filling[due] = q
	}
	w.queue, q.watchers = q, append(q.watchers, w)
}

// remove cancels a watcher's next probe. The caller holds mu.
func (s *Scheduler) remove(w *Watcher) {
	q := w.queue
	if q.watchers = slices.DeleteFunc(q.watchers, func(other *Watcher) bool { return other == w }); len(q.watchers) == 0 {
		q.timer.Stop()
		s.seal(q)
	}
}

// seal keeps further watchers from joining a queue. The caller holds mu.
func (s *Scheduler) seal(q *queue) {
	if s.filling[q.due] == q {
		delete(s.filling, q.due)
	}
}

// run waits at the gate, and then makes the probes of a queue that is due.
func (s *Scheduler) run(q *queue) {
	s.mu.Lock()
	s.seal(q)
	size := len(q.watchers)
	s.mu.Unlock()
	arrived := time.Now()
	s.gate.pass(size, func() {
		probes, missed := s.advance(q, time.Since(arrived))
		if missed > 0 {
			s.skipped(missed)
		}
		runBatch(probes)
	})
}

// advance schedules the next probes of a queue's watchers. It returns their present probes, and how many they missed while they waited
// at the gate. It is called before the probes start, so that [Watcher.Overdue] makes no report with a later Started than theirs.
func (s *Scheduler) advance(q *queue, waited time.Duration) (probes []*attempt, missed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	late := time.Since(q.due)
	for _, w := range q.watchers {
		// Keep to the original schedule, even if this probe is late. If the next probe were timed from now, a
		// stall of the process would leave all watchers probing at the same moments.
		interval := w.prober.health.Interval
		s.add(w, q.due.Add(late.Truncate(interval)+interval))
		probes, missed = append(probes, w.prober.newAttempt(w.ctx, w.backend, w.report)), missed+int(waited/interval)
	}
	return probes, missed
}
