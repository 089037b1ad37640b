package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// unacknowledged returns for how long, in all, the connection has had data that
// the other end had not acknowledged. The two kernels decide that between them,
// however late the programs at either end get to run.
func unacknowledged(c *rig.Conn) (time.Duration, error) {
	info, err := c.TCPInfo()
	if err != nil {
		return 0, err
	}
	return time.Duration(info.Busy_time) * time.Microsecond, nil
}

// timedPing returns how long the ping took to reach the backend and be acknowledged.
func timedPing(c *rig.Conn) (time.Duration, error) {
	before, beforeErr := unacknowledged(c)
	err := c.Ping()
	after, afterErr := unacknowledged(c)
	return after - before, errors.Join(err, beforeErr, afterErr)
}

// startTrickle makes the backends send data, as on a Kubernetes watch, until each connection's next ping.
func startTrickle(t *testing.T, cs rig.Conns) rig.Conns {
	t.Helper()
	for _, c := range cs {
		_, err := c.Exchange(rig.Trickle)
		rig.Check(t, err)
	}
	return cs
}

// keepBusy pings each connection four times a second while action runs, and once
// more after it. It returns the longest wait, and an error for each that broke.
func keepBusy(cs rig.Conns, action func()) (stall time.Duration, broken []error) {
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
				took, errs[i] = timedPing(c)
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

// survive is [keepBusy] that fails the test if any connection breaks.
func survive(t *testing.T, cs rig.Conns, what string, action func()) (stall time.Duration) {
	t.Helper()
	stall, broken := keepBusy(cs, action)
	if len(broken) > 0 {
		t.Fatalf("%s: %d of %d busy connections broke; the first: %v", what, len(broken), len(cs), broken[0])
	}
	t.Logf("%s: %d busy connections waited for at most %v", what, len(cs), rig.Round(stall))
	return stall
}
