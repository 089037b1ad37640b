package rig

import (
	"sync/atomic"
	"testing"
	"time"
)

// Stopwatch measures time, less the stretches in which the machine was too busy
// to run this process. It never shows more than has passed.
type Stopwatch struct{ ticks atomic.Int64 }

const stopwatchTick = 20 * time.Millisecond

// StartStopwatch returns a stopwatch that runs until the test ends.
func StartStopwatch(t *testing.T) *Stopwatch {
	s, ticker := &Stopwatch{}, time.NewTicker(stopwatchTick)
	go func() {
		defer ticker.Stop()
		for t.Context().Err() == nil {
			<-ticker.C // A ticker drops the ticks that nobody was there to take.
			s.ticks.Add(1)
		}
	}()
	return s
}

// Elapsed returns the time so far.
func (s *Stopwatch) Elapsed() time.Duration { return time.Duration(s.ticks.Load()) * stopwatchTick }

// ExpectUntil calls f repeatedly until the stopwatch shows d, and fails the test if it returns an error.
func (s *Stopwatch) ExpectUntil(t *testing.T, d time.Duration, f func() error) {
	t.Helper()
	for ; s.Elapsed() < d; time.Sleep(stopwatchTick) {
		if err := f(); err != nil {
			t.Fatalf("after %v: %v", s.Elapsed(), err)
		}
	}
}

// Sleep waits until d has passed on a [Stopwatch]. Use it where the time itself is under test, such as a
// connection's age.
func Sleep(t *testing.T, d time.Duration) {
	StartStopwatch(t).ExpectUntil(t, d, func() error { return nil })
}
