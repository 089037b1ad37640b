package main

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// keepThread binds the calling goroutine to its thread permanently. It also blocks the signal by which Go
// preempts, since any signal ends a test run early.
func keepThread() error {
	runtime.LockOSThread()
	var signals unix.Sigset_t
	signals.Val[0] = 1 << (unix.SIGURG - 1)
	return unix.PthreadSigmask(unix.SIG_BLOCK, &signals, nil)
}

// moveTo pins the calling thread to a CPU.
func moveTo(cpu int) error {
	var cpus unix.CPUSet
	cpus.Set(cpu)
	if err := unix.SchedSetaffinity(0, &cpus); err != nil {
		return fmt.Errorf("pin to CPU %d: %w; choose another with -cpu", cpu, err)
	}
	return nil
}
