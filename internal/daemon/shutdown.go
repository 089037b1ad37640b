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
	// A shutdown waits in rounds. Each round waits for the requests that are open when that round begins. After a
	// round that took less than quickRound, only short requests are arriving, so lbd tries to close the listeners.
	quickRound = time.Second
	// longestDismissal bounds the wait after clients are told to disconnect. It must exceed one
	// second, which is how long the L7 tier then leaves an idle HTTP/1.1 connection open.
	longestDismissal = 2 * time.Second
	// longestPause bounds a pause in accepting. A client repeats an unanswered SYN after one second, and
	// the pause must end before that. Losing the second SYN too could delay the client by two more seconds.
	longestPause = 900 * time.Millisecond
	// betweenPauses is the time between two pauses in accepting. It is long enough to accept every client that the last pause delayed.
	betweenPauses = 2 * time.Second
	// lastRequests is how long the remaining requests get once the listeners are closed. Those are Kubernetes
	// watches, or also ordinary requests if shutdownTimeout has run out. New clients are refused meanwhile.
	lastRequests = 1200 * time.Millisecond
	// lastRequestsBesideStreams replaces lastRequests if a stream stayed open for all of shutdownTimeout. It is
	// shorter because such a stream is unlikely to end, so new clients would be refused for the whole wait.
	lastRequestsBesideStreams = 500 * time.Millisecond
	// stopPoll is how often the remaining clients are told to disconnect once the listeners are closed.
	stopPoll = 50 * time.Millisecond
)

// catchStops returns two contexts. The first SIGTERM or SIGINT cancels untilFirstSignal, and
// the second signal cancels untilSecondSignal.
func catchStops() (untilFirstSignal, untilSecondSignal context.Context) {
	stops := make(chan os.Signal, 2)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	untilFirstSignal, stop := context.WithCancelCause(context.Background())
	untilSecondSignal, hurry := context.WithCancel(context.Background())
	go func() {
		<-stops
		stop(readiness.ErrStopping)
		<-stops
		hurry()
	}()
	return untilFirstSignal, untilSecondSignal
}

// refuseReloads marks the process as stopping, after any reload or handover in progress. It returns the node settings then in force.
func (d *daemon) refuseReloads() config.Node {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.gate.Stop()
	d.systemd.stop()
	return d.config.Node
}

// shutdown keeps serving while it waits for the open connections and requests, until the timeout or the end of
// ctx. It closes the listeners last, so that a restart refuses clients only briefly.
func (d *daemon) shutdown(ctx context.Context, timeout time.Duration) error {
	d.log.Info("stopping; waiting for any proxied connections", "timeout", timeout)
	last := d.awaitQuiet(ctx, timeout)

	d.log.Info("closing the listeners")
	ctx, cancel := context.WithTimeout(ctx, min(last, timeout))
	var dismissing sync.WaitGroup
	dismissing.Go(func() {
		// The loop sleeps first, so that the clients find the listeners closed and do not reconnect to this process.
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

// awaitQuiet waits for the open connections and requests of this and any old process, and then for a moment at
// which the listeners can close without failing a request. It returns how long the remaining requests should get.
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

// awaitOpen waits for the proxied connections and requests that are open now. It reports false if ctx ends first.
func (d *daemon) awaitOpen(ctx context.Context) bool {
	return d.balancer.AwaitProxied(ctx) == nil && d.proxy.AwaitRequests(ctx) == nil
}

// quiesce tries to reach a state in which only Kubernetes watches are open and no new request can begin. lbd cannot close
// its listeners first, since it would then have to either cut a slow request or refuse all clients until that request ends.
// So it only pauses accepting. If a request or a connection outlasts the pause, quiesce resumes accepting and reports false.
func (d *daemon) quiesce(ctx context.Context) (quiet bool) {
	// Clients are told to disconnect before the pause begins, since idle HTTP/1.1 connections
	// take longer to close than the pause lasts.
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

// closeBalancer closes the L4 tier. Call it after closeTiers, since it may remove the addresses that the resets are sent from.
func (d *daemon) closeBalancer() error {
	if err := d.releaseBalancer(); err != nil {
		return err
	}
	d.log.Info("stopped")
	return nil
}
