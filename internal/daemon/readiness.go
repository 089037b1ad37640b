package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

const (
	// longestFailure is how long the data path may refuse every update before this
	// node gives its traffic up.
	longestFailure = 10 * time.Second
	// longestStall is the same for a controller that takes no turn. It leaves room for
	// the longest honest one, which every node would take at the same moment.
	longestStall = 20 * time.Second
)

var (
	errUnprobed = errors.New("awaiting the first probes")
	errUnjoined = errors.New("awaiting the peers' flows")
	errNoRoutes = errors.New("the Kubernetes API has not listed the Ingresses, none are stored, and this node serves nothing else")
	errStuck    = fmt.Errorf("the controller has decided nothing for %v; restart lbd", longestStall)
)

// readiness is whether this node should get traffic. Only what is this node's own
// counts: the state of the backends or of the API would move every node alike. Failing
// to reach the backends counts only if a peer shows that they can be reached, and a lost
// API only if this node has no route without it.
type readiness struct {
	// probed is set once the first probes are in, and joined once the peers' flows are
	// too. Both stay set across reloads, so that no edit makes keepalived move the VIP.
	probed, joined atomic.Bool
	// stopping is set once the data path may close at any moment.
	stopping atomic.Bool
	// turns counts the controller's decisions, and failure is why the latest is not in force.
	turns   atomic.Uint64
	failure atomic.Pointer[error]
	// fault is set while a stall or a failure has lasted too long.
	fault atomic.Pointer[error]
	// pathFault is set while only its peers reach the backends, and reachesBackend while it does.
	pathFault      atomic.Pointer[pathError]
	reachesBackend atomic.Bool
	// noRoutes is set while it has no route at all, for want of the Ingresses.
	noRoutes atomic.Bool
	// changed has a value when the answer may have.
	changed chan struct{}
}

// unready is what /readyz answers: nil, or why not. It never waits for a reload.
func (r *readiness) unready() error {
	// A start sets pathFault before joined, so they are read in the other order.
	switch fault, joined, pathFault := r.fault.Load(), r.joined.Load(), r.pathFault.Load(); {
	case r.stopping.Load():
		return errStopping
	case fault != nil:
		return *fault
	case !r.probed.Load():
		return errUnprobed
	case !joined:
		return errUnjoined
	case pathFault != nil:
		return pathFault
	case r.noRoutes.Load():
		return errNoRoutes
	}
	return nil
}

func (r *readiness) ready() bool { return r.unready() == nil }

// started reports whether the node is ready, or would be but for a cause that no restart
// removes: only its peers reach the backends, or the API has yet to give it a route.
func (r *readiness) started() bool {
	err := r.unready()
	_, yields := errors.AsType[*pathError](err)
	return err == nil || yields || errors.Is(err, errNoRoutes)
}

func (c *controller) setNoRoutes(none bool) {
	if c.noRoutes.Swap(none) == none {
		return
	}
	if none {
		c.log.Error("not ready; this node should get no traffic", "error", errNoRoutes)
	} else if c.ready() {
		c.log.Info("ready")
	}
	nudge(c.changed)
}

func (r *readiness) isCutOff() bool {
	fault := r.pathFault.Load()
	return fault != nil && fault.state == pathCutOff
}

// turn takes note of a decision, and of the error that keeps it from the tiers.
func (r *readiness) turn(applyErr error) {
	r.turns.Add(1)
	if applyErr == nil {
		r.failure.Store(nil)
	} else {
		r.failure.Store(new(fmt.Errorf("the data path has refused every update for %v: %w", longestFailure, applyErr)))
	}
}

// watchForFaults keeps c.fault and what the peers are told up to date until ctx ends. It
// takes no lock, and counts its own ticks, so time for which the whole process stood still
// is no evidence. Nor is that for which the controller is excused.
func (c *controller) watchForFaults(ctx context.Context, excused func() bool) {
	ticker := time.NewTicker(pool.Tick)
	defer ticker.Stop()
	var stalled, failing time.Duration
	for seen := uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		c.tiers.path.SetServing(c.reachesBackend.Load() && c.ready())
		if !excused() {
			stalled, failing = stalled+pool.Tick, failing+pool.Tick
		}
		if turns := c.turns.Load(); turns != seen {
			seen, stalled = turns, 0
		}
		var fault *error
		switch failure := c.failure.Load(); {
		case failure == nil:
			failing = 0
		case failing >= longestFailure:
			fault = failure
		}
		if stalled >= longestStall {
			fault = &errStuck
		}

		switch was := c.fault.Swap(fault); {
		case (was == nil) == (fault == nil) || c.stopping.Load():
			continue
		case fault != nil:
			c.log.Error("not ready; this node should get no traffic", "error", *fault)
		default:
			c.log.Info("the fault has passed")
		}
		nudge(c.changed)
	}
}

// attract has the routed addresses follow readiness until ctx ends. A start and a stop
// withdraw nothing, so that a quick restart moves no traffic.
func (c *controller) attract(ctx context.Context) {
	for {
		switch {
		case c.stopping.Load():
		case c.fault.Load() != nil, c.isCutOff(), c.noRoutes.Load():
			c.tiers.path.Attract(false)
		case c.ready():
			c.tiers.path.Attract(true)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.changed:
		}
	}
}
