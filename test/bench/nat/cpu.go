package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// userTick is the unit of /proc/stat.
const userTick = 10 * time.Millisecond

var started = time.Now()

// machineBusy is a clock that runs for each CPU that is neither idle nor stolen. The kernel
// times idleness exactly, while it only samples the busy kinds of time, softirq among them.
func machineBusy() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	return busyAfter(time.Since(started), string(stat))
}

func busyAfter(elapsed time.Duration, stat string) (time.Duration, error) {
	var user, nice, system, idle, iowait, irq, softirq, steal int64
	if _, err := fmt.Sscanf(stat, "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal); err != nil {
		return 0, fmt.Errorf("read /proc/stat: %w", err)
	}
	cpus := strings.Count(stat, "\ncpu")
	return time.Duration(cpus)*elapsed - time.Duration(idle+iowait+steal)*userTick, nil
}

// lastCPU is the last of those that this process may use.
func lastCPU() (last unix.CPUSet, _ error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return last, fmt.Errorf("list the CPUs: %w", err)
	}
	for cpu := 0; allowed.Count() > 0; cpu++ {
		last.Zero()
		last.Set(cpu)
		allowed.Clear(cpu)
	}
	return last, nil
}

// pinThread keeps a thread on one CPU, where it does not preempt others when it wakes. So each program
// finishes its work before the next runs.
func pinThread(thread int, cpu unix.CPUSet) error {
	if err := unix.SchedSetaffinity(thread, &cpu); err != nil {
		return fmt.Errorf("pin thread %d: %w", thread, err)
	}
	return unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_BATCH}, 0)
}

func pinProcess(pid int, cpu unix.CPUSet) error {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		return err
	}
	for _, entry := range threads {
		thread, err := strconv.Atoi(entry.Name())
		if err != nil {
			return err
		}
		if err := pinThread(thread, cpu); err != nil {
			return err
		}
	}
	return nil
}
