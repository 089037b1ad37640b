package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/handover"
	"github.com/lbd/lbd/internal/preflight"
	"github.com/lbd/lbd/internal/readiness"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// longestSuspension bounds the time for which neither process updates the data path.
	longestSuspension = 20 * time.Second
	// longestUserspaceSuspension is the same bound under hook: userspace. It is shorter, since the
	// addresses that lbd adds to the node under that hook expire 10 seconds after it stops renewing them.
	longestUserspaceSuspension = 7 * time.Second
)

// These name the descriptors that the daemon passes in a handover. All other descriptors belong to package l4.
const (
	stateDirFile = "stateDir"
	adminFile    = "admin"
	metricsFile  = "metrics"
)

// Handover starts the binary that is now at lbd's path, and passes this process's work to it. It returns once the
// new process serves. On an error this process goes on serving as before.
func (d *daemon) Handover(request admin.HandoverRequest) (_ admin.HandedOver, err error) {
	defer func() {
		if err != nil {
			d.log.Error("handover failed", "error", err)
		}
	}()
	if d.handingOver.Swap(true) {
		return admin.HandedOver{}, errors.New("another handover is under way; wait for it to end")
	}
	defer d.handingOver.Store(false)
	d.changing.Lock()
	defer d.changing.Unlock()
	switch {
	case d.successor.Load() != nil:
		return admin.HandedOver{}, errors.New("this process has already handed over; ask the one that serves now")
	case d.gate.Stopping():
		return admin.HandedOver{}, fmt.Errorf("%w; start the new one once it has exited", readiness.ErrStopping)
	case preflight.IsContainerCommand():
		return admin.HandedOver{}, errors.New("this lbd's exit would end its container, and the new lbd with it; replace the container instead")
	}

	timeout := cmp.Or(request.Timeout, admin.HandoverTimeout)
	ctx, cancel := context.WithTimeoutCause(d.untilFirstSignal, timeout, fmt.Errorf("it had not taken over after %v, and was killed", timeout))
	defer cancel()
	defer d.systemd.markBusy()()
	d.systemd.status("STATUS=Handing over")
	pid, err := d.handOver(ctx)
	if err != nil {
		if d.untilFirstSignal.Err() != nil {
			return admin.HandedOver{}, fmt.Errorf("the handover was called off: %w", err)
		}
		d.systemd.status(servingAfter("handover", err))
		return admin.HandedOver{}, fmt.Errorf("%s did not take over, and the old lbd goes on serving:\n%w", d.binary, err)
	}
	d.log.Info("handed over", "successor", pid)
	d.leave()
	return admin.HandedOver{Binary: d.binary, From: os.Getpid(), To: pid}, nil
}

// handOver starts the new process, passes the work to it, and returns its id.
func (d *daemon) handOver(ctx context.Context) (pid int, err error) {
	next, err := handover.Start(handover.Command{Path: d.binary, Args: os.Args[1:], Env: d.systemd.successorEnv(), Sibling: underSystemd()})
	if err != nil {
		return 0, err
	}
	d.log.Info("handing over", "binary", d.binary, "successor", next.PID)
	defer func() {
		if err != nil {
			next.Kill()
			err = errors.Join(err, d.resume())
		}
	}()
	if err := d.offer(ctx, next); err != nil {
		return 0, err
	}

	limit := longestSuspension
	if d.config.Node.Hook == l4.HookUserspace {
		limit = longestUserspaceSuspension
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it had not put its config in force %v after loading it, and was killed", limit))
	defer cancel()
	if err := d.objectFile.SaveForSuccessor(); err != nil {
		return 0, err
	}
	for _, s := range d.savers {
		s.Pause()
	}
	d.balancer.Suspend()
	exported, now := d.reconciler.Export(), time.Now()
	own := admin.Report{PID: os.Getpid(), Since: now, Deadline: now.Add(d.config.Node.HandoverTimeout), L7: d.l7Loads()}
	exported.Reports = append(d.predecessors.Reports(), own)
	if err := next.Yield(ctx, exported); err != nil {
		return 0, err
	}
	// systemd accepts notifications only from the main process, so the new process must become that before Commit tells it to serve.
	if err := d.systemd.replaceWith(next.PID); err != nil {
		return 0, err
	}
	return next.PID, next.Commit()
}

// offer passes the sockets, locks and maps to the new process, and waits until it has loaded its config.
func (d *daemon) offer(ctx context.Context, next *handover.Successor) error {
	files, err := d.balancer.Files()
	if err != nil {
		return err
	}
	defer handover.Close(files)
	node := d.config.Node
	return next.Prepare(ctx, handover.Offer{
		Binary: d.binary, Hook: string(node.Hook), StateDir: node.StateDir, PinDir: node.PinDir, Metrics: node.Metrics,
	}, append(handover.Named(files), handover.File{Name: stateDirFile, Conn: d.socket.Lock()},
		handover.File{Name: adminFile, Conn: d.socket}, handover.File{Name: metricsFile, Conn: d.metrics}))
}

// resume restarts the background writes to stateDir and restores the data path after a
// failed handover, once the new process has been killed.
func (d *daemon) resume() error {
	for _, s := range d.savers {
		s.Resume()
	}
	if err := d.balancer.Resume(); err != nil {
		return fmt.Errorf("put the old data path back: %w; restart lbd", err)
	}
	return nil
}

// leave stops accepting after a handover, so that all later admin calls, scrapes and clients reach the successor.
func (d *daemon) leave() {
	d.successor.Store(admin.NewClient(d.config.Node.StateDir))
	d.source.Mute()
	d.addresses.Retire()
	if err := d.balancer.Leave(); err != nil {
		d.log.Error("cannot pass the proxied connections on", "error", err)
	}
	d.socket.Leave()
	_ = d.metrics.Close() // The successor has its own copy.
	d.proxy.GoAway()
	close(d.left)
}
