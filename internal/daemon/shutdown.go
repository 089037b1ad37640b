package daemon

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// A stop waits for the open requests, and then for those that began meanwhile, and so on. It closes
	// the listeners after a round that took less than quickRound, since only short requests come then.
	quickRound = time.Second
	// lastRequests is how long the latest clients get once the listeners are closed. New ones are
	// refused meanwhile, and until the next lbd has started. It outlasts the second that an idle
	// HTTP/1.1 connection stays open.
	lastRequests = 1200 * time.Millisecond
	// lastRequestsAfterTimeout replaces it once shutdownTimeout has run out. The streams that are
	// still open then will not end, so clients would be refused for the whole of this time.
	lastRequestsAfterTimeout = 500 * time.Millisecond
	// stopPoll is the time between two looks at what a stop waits for.
	stopPoll = 50 * time.Millisecond
)

// catchStops returns contexts that end at the first SIGTERM or SIGINT, and at the second.
func catchStops() (wanted, patient context.Context) {
	stops := make(chan os.Signal, 2)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	wanted, stop := context.WithCancelCause(context.Background())
	patient, hurry := context.WithCancel(context.Background())
	go func() {
		<-stops
		stop(errStopping)
		<-stops
		hurry()
	}()
	return wanted, patient
}

// refuseReloads waits for a reload or a handover under way, and returns the
// settings that are then in force.
func (d *daemon) refuseReloads() config.Node {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	d.stopping.Store(true)
	d.systemd.stop()
	return d.node
}

// shutdown serves on while it waits for what is open, until the timeout or the end of
// ctx. It closes the listeners last, so that a restart refuses clients only briefly.
func (d *daemon) shutdown(ctx context.Context, timeout time.Duration) error {
	d.log.Info("stopping; waiting for any proxied connections", "timeout", timeout)
	last := lastRequests
	if !d.drain(ctx, timeout) {
		last = lastRequestsAfterTimeout
	}

	d.log.Info("closing the listeners")
	ctx, cancel := context.WithTimeout(ctx, min(last, timeout))
	var dismissing sync.WaitGroup
	dismissing.Go(func() {
		// After a first pause, so that the clients find the listeners closed and do not come straight back.
		for sleep.For(ctx, stopPoll) == nil {
			d.proxy.Dismiss()
			d.proxy.EndWatches()
		}
	})
	d.closeTiers(ctx)
	cancel()
	dismissing.Wait()
	return d.closeBalancer()
}

// drain waits for what is open here and in the old processes, and then for the long requests
// and connections that have begun meanwhile. It reports whether those ended in time.
func (d *daemon) drain(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The waits fail only when ctx ends.
	_ = d.proxy.Drain(ctx)
	d.predecessors.awaitNone(ctx)
	for ctx.Err() == nil {
		began := time.Now()
		if d.balancer.AwaitProxied(ctx) == nil && d.proxy.AwaitRequests(ctx) == nil && time.Since(began) < quickRound {
			return true
		}
	}
	return false
}

// closeTiers stops accepting, waits for the connections of both tiers until ctx ends, and resets the rest.
func (d *daemon) closeTiers(ctx context.Context) {
	// The L7 tier stays open until the L4 tier has passed it the last connection.
	if d.balancer.Shutdown(ctx) != nil {
		d.log.Warn("the wait is over; reset the proxied connections that were still open")
	}
	// A client that is only slow to hang up loses nothing.
	busy := slices.ContainsFunc(d.proxy.Clients(), func(c l7.ClientStats) bool { return c.Requests > 0 })
	if d.proxy.Shutdown(ctx) != nil && busy {
		d.log.Warn("the wait is over; reset the HTTP requests that were still open")
	}
}

// closeBalancer comes after closeTiers, whose resets need the addresses that it may remove.
func (d *daemon) closeBalancer() error {
	if err := d.balancer.Close(); err != nil {
		return err
	}
	d.log.Info("stopped")
	return nil
}
