package rig

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// scheduler makes the test binaries of all packages, which `make test-e2e` starts
// together, share the machine as the tests of one package would. First the serial
// tests run, one package at a time. Then the parallel tests of all packages share as
// many slots as -parallel says.
//
// It locks files in dir, so a process that dies holds nothing up.
type scheduler struct {
	dir string

	mu sync.Mutex
	// serial is held until this process has run its serial tests.
	serial locks
	// running holds the locks of each parallel test, by its name.
	running map[string]locks
}

const (
	// queueLock is shared by the processes that have serial tests left. A parallel
	// test holds it exclusively while it waits for a slot.
	queueLock = "queue"
	// machineLock is held exclusively for serial tests, and shared by parallel ones.
	machineLock = "machine"
)

// schedule is this process's scheduler. [Main] sets it.
var schedule *scheduler

// Parallel replaces t.Parallel in a package that uses [Main]. It also waits for one of
// the slots that all such packages share.
func Parallel(t *testing.T) {
	t.Helper()
	schedule.parallel(t, flag.Lookup("test.parallel").Value.(flag.Getter).Get().(int))
}

// Background is [Parallel] for a long test that sleeps nearly all the time. It needs no slot.
func Background(t *testing.T) {
	t.Helper()
	schedule.parallel(t, 0)
}

func (s *scheduler) parallel(t *testing.T, slots int) {
	t.Helper()
	// A parent waits for its parallel subtests, so it must not keep a slot from them.
	s.releaseParents(t.Name())
	t.Parallel()
	// Package testing resumes a top-level test only after all serial ones.
	if !strings.Contains(t.Name(), "/") {
		s.endSerial()
	}
	Check(t, s.acquire(t.Name(), slots))
	t.Cleanup(func() { s.release(t.Name()) })
}

// beginSerial waits until no other process runs a test, and keeps it so until endSerial.
func (s *scheduler) beginSerial() error {
	if err := s.serial.add(s.dir, queueLock, unix.LOCK_SH); err != nil {
		return err
	}
	return s.serial.add(s.dir, machineLock, unix.LOCK_EX)
}

func (s *scheduler) endSerial() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serial.release()
	s.serial = nil
}

// acquire waits until no process has serial tests left, and then for one of the slots, unless slots is 0.
func (s *scheduler) acquire(test string, slots int) error {
	s.mu.Lock()
	alone := s.serial != nil
	s.mu.Unlock()
	if alone {
		return nil // The subtests of a serial test have the machine already.
	}

	var queue, held locks
	if err := queue.add(s.dir, queueLock, unix.LOCK_EX); err != nil {
		return err
	}
	defer queue.release()
	err := held.add(s.dir, machineLock, unix.LOCK_SH)
	if err == nil && slots > 0 {
		err = held.addSlot(s.dir, slots)
	}
	if err != nil {
		held.release()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[test] = held
	return nil
}

func (s *scheduler) release(test string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[test].release()
	delete(s.running, test)
}

func (s *scheduler) releaseParents(test string) {
	for i, c := range test {
		if c == '/' {
			s.release(test[:i])
		}
	}
}

// locks are open files with flock(2) locks on them.
type locks []*os.File

func (l *locks) add(dir, name string, how int) error {
	file, err := os.OpenFile(filepath.Join(dir, "e2e-"+name+".lock"), os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		file.Close()
		return fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	*l = append(*l, file)
	return nil
}

// addSlot polls, because flock cannot wait for any one of several files.
func (l *locks) addSlot(dir string, slots int) error {
	for ; ; time.Sleep(20 * time.Millisecond) {
		for i := range slots {
			if err := l.add(dir, fmt.Sprint("slot-", i), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
				return err
			}
		}
	}
}

func (l locks) release() {
	for _, file := range l {
		file.Close()
	}
}
