// Package eventually lets a test wait for a condition by polling it. It calls the
// condition on the test's own goroutine, so the condition may fail the test too.
package eventually

import (
	"strings"
	"testing"
	"time"
)

// pause is the time between two tries.
const pause = 10 * time.Millisecond

// Holds reports whether the condition became true within limit.
func Holds(limit time.Duration, condition func() bool) bool {
	return poll(limit, pause, condition)
}

func poll(limit, pause time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// True ends the test unless the condition, which what describes, becomes true
// within limit. It returns how long that took.
func True(tb testing.TB, limit time.Duration, what string, condition func() bool) time.Duration {
	tb.Helper()
	start := time.Now()
	if !Holds(limit, condition) {
		tb.Fatalf("timed out after %v waiting until %s", limit, what)
	}
	return time.Since(start)
}

// Succeeds fails the test with f's last error unless f returns nil within limit. Since f often makes a request or
// runs a command, it is polled less often than a condition, and at most 2,400 times however long the limit is.
func Succeeds(tb testing.TB, limit time.Duration, f func() error) {
	tb.Helper()
	var err error
	if !poll(limit, max(2*pause, limit/2400), func() bool { err = f(); return err == nil }) {
		tb.Fatalf("after %v: %v", limit, err)
	}
}

// Contains ends the test unless observe returns a text that contains want within limit.
func Contains(tb testing.TB, limit time.Duration, want string, observe func() string) {
	tb.Helper()
	var got string
	if !Holds(limit, func() bool { got = observe(); return strings.Contains(got, want) }) {
		tb.Fatalf("waited %v for %q, but have:\n%s", limit, want, got)
	}
}
