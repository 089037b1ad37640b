package rig

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"
)

// twoProcesses returns two schedulers that lock the same files, as those of two processes do.
func twoProcesses(t *testing.T) (a, b *scheduler) {
	dir := t.TempDir()
	return &scheduler{dir: dir, running: map[string]locks{}}, &scheduler{dir: dir, running: map[string]locks{}}
}

// expectBlocked checks that wait returns after unblock is called, and not before.
func expectBlocked(t *testing.T, wait func() error, unblock func()) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- wait() }()
	select {
	case err := <-done:
		t.Fatalf("the wait ended too soon, with the error %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	unblock()
	select {
	case err := <-done:
		Check(t, err)
	case <-time.After(Patience):
		t.Fatal("the wait did not end")
	}
}

func TestSerialTestsRunAlone(t *testing.T) {
	a, b := twoProcesses(t)
	Check(t, a.beginSerial())
	Check(t, a.acquire("TestSerial/parallel", 1))
	expectBlocked(t, b.beginSerial, a.endSerial)
	expectBlocked(t, func() error { return a.acquire("TestInTheBackground", 0) }, b.endSerial)
	expectBlocked(t, b.beginSerial, func() { a.release("TestInTheBackground") })
}

func TestProcessesShareTheSlots(t *testing.T) {
	a, b := twoProcesses(t)
	Check(t, a.acquire("TestFirst", 2))
	Check(t, b.acquire("TestSecond", 2))
	Check(t, b.acquire("TestInTheBackground", 0))
	expectBlocked(t, func() error { return b.acquire("TestThird", 2) }, func() { a.release("TestFirst") })
}

func TestAParentLeavesItsSlotToItsSubtests(t *testing.T) {
	s, _ := twoProcesses(t)
	var running atomic.Int32
	for parent := range 3 {
		t.Run(fmt.Sprint(parent), func(t *testing.T) {
			s.parallel(t, 1)
			for child := range 3 {
				t.Run(fmt.Sprint(child), func(t *testing.T) {
					s.parallel(t, 1)
					defer running.Add(-1)
					if n := running.Add(1); n > 1 {
						t.Errorf("%d tests run in one slot", n)
					}
					time.Sleep(10 * time.Millisecond)
				})
			}
		})
	}
}
