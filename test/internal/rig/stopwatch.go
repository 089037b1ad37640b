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

// StartStopwatch returns one that runs until the test ends.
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

func (s *Stopwatch) Elapsed() time.Duration { return time.Duration(s.ticks.Load()) * stopwatchTick }

// ExpectUntil fails if f does, at any time until the stopwatch shows d.
func (s *Stopwatch) ExpectUntil(t *testing.T, d time.Duration, f func() error) {
	t.Helper()
	for ; s.Elapsed() < d; time.Sleep(stopwatchTick) {
		if err := f(); err != nil {
			t.Fatalf("after %v: %v", s.Elapsed(), err)
		}
	}
}

// Sleep is for where a length of time is itself under test, such as a connection's age.
func Sleep(t *testing.T, d time.Duration) {
	StartStopwatch(t).ExpectUntil(t, d, func() error { return nil })
}
