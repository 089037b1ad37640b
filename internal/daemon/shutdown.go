package daemon

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	// idleGrace is how long, after a handover, idle HTTP/1.1 clients have to send the
	// request whose response tells them to reconnect.
	idleGrace = 15 * time.Second
	// askAgain is the time between requests to reconnect, which also reach the clients
	// that were accepted at the last moment.
	askAgain = 250 * time.Millisecond
	// lastAnswers is the least that callers of a process that has handed over get.
	lastAnswers = time.Second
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
// shutdownTimeout that is then in force.
func (d *daemon) refuseReloads() time.Duration {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	d.stopping.Store(true)
	d.systemd.stop()
	return d.node.ShutdownTimeout
}

// shutdown waits for the proxied connections of both tiers, until the timeout or the
// end of ctx. It sends the L7 tier's clients away once grace is over.
func (d *daemon) shutdown(ctx context.Context, timeout, grace time.Duration) error {
	d.log.Info("stopping; waiting for any proxied connections", "timeout", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	graceful, endGrace := context.WithTimeout(ctx, grace)
	var dismissing sync.WaitGroup
	dismissing.Go(func() {
		d.askToReconnect(graceful)
		d.proxy.Dismiss()
	})
	// The L7 tier stays open until the L4 tier has passed it the last connection.
	if d.balancer.Shutdown(ctx) != nil {
		d.log.Warn("the wait is over; reset the proxied connections that were still open")
	}
	endGrace()
	dismissing.Wait()
	if d.proxy.Shutdown(ctx) != nil {
		d.log.Warn("the wait is over; reset the HTTP requests that were still open")
	}
	// Only now may the addresses go, by which those resets left.
	if err := d.balancer.Close(); err != nil {
		return err
	}
	d.log.Info("stopped")
	return nil
}

// retire is shutdown after a handover, when nobody waits for this process to end.
func (d *daemon) retire(ctx context.Context, timeout time.Duration, servers ...*server) error {
	answering, cancel := context.WithTimeout(ctx, max(timeout, lastAnswers))
	defer cancel()
	var finishing sync.WaitGroup
	defer finishing.Wait()
	for _, s := range servers {
		finishing.Go(func() { s.finish(answering) })
	}
	return d.shutdown(ctx, timeout, min(timeout/2, idleGrace))
}

// askToReconnect returns when ctx ends.
func (d *daemon) askToReconnect(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(askAgain):
			d.proxy.GoAway()
		}
	}
}
