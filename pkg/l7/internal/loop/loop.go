// Package loop lets the proxy be written as if it had one thread.
//
// Each connection belongs to one Loop, as do all that it shares requests with.
// Whatever goroutine works on them holds the Loop's lock for that turn. Nothing may
// block while it is held.
package loop

import (
	"sync"
	"sync/atomic"
	"time"
)

// Loop is a lock, and what goes with it. Only Lock, Do, Soon, Post, Go and Wait may be called
// without holding it.
type Loop struct {
	// Budget is shared with other loops.
	Budget *Budget

	mu         sync.Mutex
	now        time.Time
	later      []func()
	goroutines sync.WaitGroup
	// posted holds what other loops have left for the end of a turn, the latest first.
	posted atomic.Pointer[task]
}

type task struct {
	run  func()
	next *task
}

// New returns a Loop whose accounts count against the budget.
func New(budget *Budget) *Loop { return &Loop{Budget: budget} }

// Lock waits for the loop's turn.
func (l *Loop) Lock() {
	l.mu.Lock()
	l.now = time.Time{}
}

// Unlock does what was left for later, and ends the turn.
func (l *Loop) Unlock() {
	if l.posted.Load() != nil {
		for t := l.posted.Swap(nil); t != nil; t = t.next {
			t.run()
		}
	}
	for i := 0; i < len(l.later); i++ {
		l.later[i]()
		l.later[i] = nil
	}
	l.later = l.later[:0]
	l.mu.Unlock()
}

// Do runs f as one turn.
func (l *Loop) Do(f func()) {
	l.Lock()
	defer l.Unlock()
	f()
}

// Later runs f at the end of this turn.
func (l *Loop) Later(f func()) {
	l.later = append(l.later, f)
}

// Soon runs f in a turn, and never waits for one. It needs no lock.
func (l *Loop) Soon(f func()) {
	if !l.mu.TryLock() {
		l.Post(f)
		return
	}
	defer l.Unlock()
	l.now = time.Time{}
	f()
}

// Post runs f at the end of the turn that is under way, or else of a new one. It needs no lock. Unlike
// Do, it does not wait behind the turns that are due, each of which may take more memory.
func (l *Loop) Post(f func()) {
	t := &task{run: f, next: l.posted.Load()}
	for !l.posted.CompareAndSwap(t.next, t) {
		t.next = l.posted.Load()
	}
	if t.next == nil {
		go l.Do(func() {})
	}
}

// Now is the time, which stands still during a turn.
func (l *Loop) Now() time.Time {
	if l.now.IsZero() {
		l.now = time.Now()
	}
	return l.now
}

// Go runs f in a goroutine, without the lock.
func (l *Loop) Go(f func()) { l.goroutines.Go(f) }

// Wait returns when all that Go started have.
func (l *Loop) Wait() { l.goroutines.Wait() }

// Timer is a turn to come.
type Timer struct {
	timer   *time.Timer
	stopped bool
}

// After runs f as a turn of its own, once d has passed.
func (l *Loop) After(d time.Duration, f func()) *Timer {
	t := &Timer{}
	t.timer = time.AfterFunc(d, func() {
		l.Lock()
		defer l.Unlock()
		if !t.stopped {
			f()
		}
	})
	return t
}

// Stop makes sure that the function does not run any more. A nil Timer may be stopped.
func (t *Timer) Stop() {
	if t != nil {
		t.stopped = true
		t.timer.Stop()
	}
}
