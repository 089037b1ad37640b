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
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// longestTurn bounds the time for which the kernel hears of no backend's state.
	longestTurn = 20 * time.Second
	// longestUserspaceTurn ends before the addresses of hook: userspace would lapse.
	longestUserspaceTurn = 7 * time.Second
)

// The names of the daemon's files in a handover. All others are package l4's.
const (
	stateDirFile = "stateDir"
	adminFile    = "admin"
	metricsFile  = "metrics"
)

var errStopping = errors.New("lbd is shutting down")

// Handover gives this process's work to the binary that is now at its path. It
// returns once that serves. On an error this process goes on as it was.
func (d *daemon) Handover(request admin.HandoverRequest) (_ admin.HandedOver, err error) {
	defer func() {
		if err != nil {
			d.log.Error("handover failed", "error", err)
		}
	}()
	if !d.handingOver.TryLock() {
		return admin.HandedOver{}, errors.New("another handover is under way; wait for it to end")
	}
	defer d.handingOver.Unlock()
	d.reloading.Lock()
	defer d.reloading.Unlock()
	switch {
	case d.successor.Load() != nil:
		return admin.HandedOver{}, errors.New("this process has already handed over; ask the one that serves now")
	case d.stopping.Load():
		return admin.HandedOver{}, fmt.Errorf("%w; start the new one once it has exited", errStopping)
	}

	timeout := cmp.Or(request.Timeout, admin.HandoverTimeout)
	ctx, cancel := context.WithTimeoutCause(d.wanted, timeout, fmt.Errorf("it had not taken over after %v, and was killed", timeout))
	defer cancel()
	defer d.systemd.excuse()()
	d.systemd.status("STATUS=Handing over")
	pid, err := d.handOver(ctx)
	if err != nil {
		if d.wanted.Err() != nil {
			return admin.HandedOver{}, fmt.Errorf("the handover was called off: %w", err)
		}
		d.systemd.status(servingAfter("handover", err))
		return admin.HandedOver{}, fmt.Errorf("%s did not take over, and the old lbd goes on serving:\n%w", d.binary, err)
	}
	d.log.Info("handed over", "successor", pid)
	d.leave()
	return admin.HandedOver{Binary: d.binary, From: os.Getpid(), To: pid}, nil
}

// handOver returns the id of the new process.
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

	limit := longestTurn
	if d.node.Hook == l4.HookUserspace {
		limit = longestUserspaceTurn
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it had not put its config in force %v after loading it, and was killed", limit))
	defer cancel()
	if err := d.intake.store.Lend(); err != nil {
		return 0, err
	}
	d.lendMemory()
	d.balancer.Suspend()
	state, now := d.bequeath(), time.Now()
	own := admin.Report{PID: os.Getpid(), Since: now, Deadline: now.Add(d.node.HandoverTimeout), L7: d.l7Loads()}
	state.Reports = append(d.predecessors.reports(), own)
	if err := next.Yield(ctx, state); err != nil {
		return 0, err
	}
	// First, since systemd listens to the main process alone.
	if err := d.systemd.replaceWith(next.PID); err != nil {
		return 0, err
	}
	return next.PID, next.Commit()
}

func (d *daemon) offer(ctx context.Context, next *handover.Successor) error {
	files, err := d.balancer.Files()
	if err != nil {
		return err
	}
	defer handover.Close(files)
	node := d.node
	return next.Prepare(ctx, handover.Offer{
		Binary: d.binary, Hook: string(node.Hook), StateDir: node.StateDir, PinDir: node.PinDir, Metrics: node.Metrics,
	}, append(handover.Named(files), handover.File{Name: stateDirFile, Conn: d.socket.Lock()},
		handover.File{Name: adminFile, Conn: d.socket}, handover.File{Name: metricsFile, Conn: d.metrics}))
}

// resume takes the work back from a successor that is dead.
func (d *daemon) resume() error {
	d.reclaimMemory()
	d.intake.store.Reclaim()
	if err := d.balancer.Resume(); err != nil {
		return fmt.Errorf("put the old data path back: %w; restart lbd", err)
	}
	return nil
}

// leave stops taking work, so that whoever hears of the handover next reaches the successor.
func (d *daemon) leave() {
	d.successor.Store(admin.NewClient(d.node.StateDir))
	d.intake.muted.Store(true)
	if err := d.balancer.Leave(); err != nil {
		d.log.Error("cannot pass the proxied connections on", "error", err)
	}
	d.socket.Leave()
	_ = d.metrics.Close() // the successor has its own copy
	d.proxy.GoAway()
	close(d.left)
}
