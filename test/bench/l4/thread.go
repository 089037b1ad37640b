package main

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// onCPU runs work on a new thread that is pinned to a CPU. The thread blocks the signal by which Go
// preempts, since any signal ends a test run early.
func onCPU(cpu int, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if err := confineThread(cpu); err != nil {
			done <- err
			return
		}
		done <- work()
	}()
	return <-done
}

func confineThread(cpu int) error {
	var cpus unix.CPUSet
	cpus.Set(cpu)
	if err := unix.SchedSetaffinity(0, &cpus); err != nil {
		return fmt.Errorf("pin to CPU %d: %w; choose another with -cpu", cpu, err)
	}
	var signals unix.Sigset_t
	signals.Val[0] = 1 << (unix.SIGURG - 1)
	return unix.PthreadSigmask(unix.SIG_BLOCK, &signals, nil)
}
