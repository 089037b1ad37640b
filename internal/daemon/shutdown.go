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
	"github.com/lbd/lbd/internal/readiness"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// A stop waits for the open requests, and then for those that began meanwhile, and so on. It tries
	// to close the listeners after a round that took less than quickRound, since only short requests come then.
	quickRound = time.Second
	// longestDismissal bounds the wait for dismissed clients. It outlasts the second that an idle
	// HTTP/1.1 connection stays open.
	longestDismissal = 2 * time.Second
	// longestPause bounds a pause in accepting. It ends before a client repeats its SYN after one
	// second, since losing that SYN too could delay the client by two more.
	longestPause = 900 * time.Millisecond
	// betweenPauses is long enough to accept every client that the last pause has delayed.
	betweenPauses = 2 * time.Second
	// lastRequests is how long the remaining requests get once the listeners are closed. Those are watches, or
	// the latest requests if shutdownTimeout has run out. New clients are refused meanwhile.
	lastRequests = 1200 * time.Millisecond
	// lastRequestsBesideStreams is used instead if a stream stayed open for all of shutdownTimeout. Such a
	// stream is unlikely to end, so new clients would be refused for the whole of this time.
	lastRequestsBesideStreams = 500 * time.Millisecond
	// stopPoll is the time between two requests to the remaining clients to leave.
	stopPoll = 50 * time.Millisecond
)

// catchStops returns contexts that end at the first SIGTERM or SIGINT, and at the second.
func catchStops() (wanted, graceful context.Context) {
	stops := make(chan os.Signal, 2)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	wanted, stop := context.WithCancelCause(context.Background())
	graceful, hurry := context.WithCancel(context.Background())
	go func() {
		<-stops
		stop(readiness.ErrStopping)
		<-stops
		hurry()
	}()
	return wanted, graceful
}

// refuseReloads waits for a reload or a handover under way, and returns the
// settings that are then in force.
func (d *daemon) refuseReloads() config.Node {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.gate.Stop()
	d.systemd.stop()
	return d.config.Node
}

// shutdown keeps serving while it waits for what is open, until the timeout or the end of
// ctx. It closes the listeners last, so that a restart refuses clients only briefly.
func (d *daemon) shutdown(ctx context.Context, timeout time.Duration) error {
	d.log.Info("stopping; waiting for any proxied connections", "timeout", timeout)
	last := d.awaitQuiet(ctx, timeout)

	d.log.Info("closing the listeners")
	ctx, cancel := context.WithTimeout(ctx, min(last, timeout))
	var dismissing sync.WaitGroup
	dismissing.Go(func() {
		// It pauses first, so that the clients find the listeners closed and do not come straight back.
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

// awaitQuiet waits for what is open here and in the old processes, and then for a moment at which the
// listeners can close without cutting anything. It returns how long the remaining requests should get.
func (d *daemon) awaitQuiet(ctx context.Context, timeout time.Duration) (last time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The waits fail only when ctx ends.
	_ = d.proxy.Drain(ctx)
	d.predecessors.AwaitNone(ctx)
	if _ = d.balancer.AwaitProxied(ctx); ctx.Err() != nil {
		return lastRequestsBesideStreams
	}
	for ctx.Err() == nil {
		if began := time.Now(); !d.awaitOpen(ctx) || time.Since(began) >= quickRound {
			continue
		}
		if d.quiesce(ctx) {
			break
		}
		_ = sleep.For(ctx, betweenPauses)
	}
	return lastRequests
}

// awaitOpen reports whether the proxied connections and the requests that are open now ended before ctx.
func (d *daemon) awaitOpen(ctx context.Context) bool {
	return d.balancer.AwaitProxied(ctx) == nil && d.proxy.AwaitRequests(ctx) == nil
}

// quiesce tries to reach a state in which only watches are open, and nothing else can begin.
// A request does not say how long it will take, so lbd cannot close its listeners first: it would
// have to cut a slow one, or refuse all clients until that ends. It pauses them instead, and if
// something outlasts the pause, it reports false and serves as before.
func (d *daemon) quiesce(ctx context.Context) (quiet bool) {
	// This comes before the pause, which is too short for idle HTTP/1.1 connections to close.
	d.proxy.Dismiss()
	defer func() {
		if !quiet {
			d.proxy.StopDismissing()
		}
	}()
	dismissal, cancel := context.WithTimeout(ctx, longestDismissal)
	defer cancel()
	if d.proxy.AwaitRequests(dismissal) != nil {
		return false
	}

	pause, cancel := context.WithTimeout(ctx, longestPause)
	defer cancel()
	resume := d.balancer.PauseAccepting(pause)
	if quiet = d.awaitOpen(pause) && d.proxy.CloseUnused(); !quiet {
		resume()
	}
	return quiet
}

// closeTiers stops accepting, waits for the connections of both tiers until ctx ends, and resets the rest.
func (d *daemon) closeTiers(ctx context.Context) {
	// The L7 tier stays open until the L4 tier has passed it the last connection.
	if d.balancer.Shutdown(ctx) != nil {
		d.log.Warn("the wait is over; reset the proxied connections that were still open")
	}
	// A client with no open request loses nothing by a reset, so it needs no warning.
	busy := slices.ContainsFunc(d.proxy.Clients(), func(c l7.ClientStats) bool { return c.Requests > 0 })
	if d.proxy.Shutdown(ctx) != nil && busy {
		d.log.Warn("the wait is over; reset the HTTP requests that were still open")
	}
}

// closeBalancer must follow closeTiers, since it may remove the addresses that the resets are sent from.
func (d *daemon) closeBalancer() error {
	if err := d.balancer.Close(); err != nil {
		return err
	}
	d.log.Info("stopped")
	return nil
}
