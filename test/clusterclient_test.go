package test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// stopwatch measures time, less the stretches in which the machine was too busy
// to run this process. It never shows more than has passed.
type stopwatch struct{ ticks atomic.Int64 }

const stopwatchTick = 20 * time.Millisecond

// startStopwatch returns one that runs until the test ends.
func startStopwatch(t *testing.T) *stopwatch {
	s, ticker := &stopwatch{}, time.NewTicker(stopwatchTick)
	go func() {
		defer ticker.Stop()
		for t.Context().Err() == nil {
			<-ticker.C // A ticker drops the ticks that nobody was there to take.
			s.ticks.Add(1)
		}
	}()
	return s
}

func (s *stopwatch) elapsed() time.Duration { return time.Duration(s.ticks.Load()) * stopwatchTick }

// hold fails if f does, at any time until the stopwatch shows d.
func (s *stopwatch) hold(t *testing.T, d time.Duration, f func() error) {
	t.Helper()
	for ; s.elapsed() < d; time.Sleep(stopwatchTick) {
		if err := f(); err != nil {
			t.Fatalf("after %v: %v", s.elapsed(), err)
		}
	}
}

// letPass is for where a length of time is itself under test, such as a connection's age.
func letPass(t *testing.T, d time.Duration) {
	startStopwatch(t).hold(t, d, func() error { return nil })
}

// unacknowledged returns for how long, in all, the connection has had data that
// the other end had not acknowledged. The two kernels decide that between them,
// however late the programs at either end get to run.
func (c *conn) unacknowledged() (time.Duration, error) {
	info, err := c.tcpInfo()
	if err != nil {
		return 0, err
	}
	return time.Duration(info.Busy_time) * time.Microsecond, nil
}

func (c *conn) tcpInfo() (info *unix.TCPInfo, _ error) {
	raw, err := c.Conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var infoErr error
	err = raw.Control(func(fd uintptr) { info, infoErr = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	return info, errors.Join(err, infoErr)
}

// timedPing returns how long the ping took to reach the backend and be acknowledged.
func (c *conn) timedPing() (time.Duration, error) {
	before, beforeErr := c.unacknowledged()
	err := c.ping()
	after, afterErr := c.unacknowledged()
	return after - before, errors.Join(err, beforeErr, afterErr)
}

// watch has the backends do the talking, as on a watch, until the next ping.
func (cs conns) watch(t *testing.T) conns {
	t.Helper()
	for _, c := range cs {
		_, err := c.exchange(trickle)
		check(t, err)
	}
	return cs
}

// keepBusy pings each connection four times a second while action runs, and once
// more after it. It returns the longest wait, and an error for each that broke.
func (cs conns) keepBusy(action func()) (stall time.Duration, broken []error) {
	const pause = 250 * time.Millisecond
	stalls, errs := make([]time.Duration, len(cs)), make([]error, len(cs))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var pingers sync.WaitGroup
	for i, c := range cs {
		pingers.Go(func() {
			time.Sleep(pause * time.Duration(i) / time.Duration(len(cs)))
			for {
				last := ctx.Err() != nil
				var took time.Duration
				took, errs[i] = c.timedPing()
				stalls[i] = max(stalls[i], took)
				if last || errs[i] != nil {
					return
				}
				time.Sleep(pause)
			}
		})
	}
	action()
	stop()
	pingers.Wait()
	return slices.Max(stalls), slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// survive is [conns.keepBusy] where none may break.
func (cs conns) survive(t *testing.T, what string, action func()) (stall time.Duration) {
	t.Helper()
	stall, broken := cs.keepBusy(action)
	if len(broken) > 0 {
		t.Fatalf("%s: %d of %d busy connections broke; the first: %v", what, len(broken), len(cs), broken[0])
	}
	t.Logf("%s: %d busy connections waited for at most %v", what, len(cs), ms(stall))
	return stall
}
