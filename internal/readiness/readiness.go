// Package readiness decides whether this node should get traffic. The answer is served at /readyz, is sent
// to the flow sync peers, and decides whether the addresses of services with vip: routed are announced.
//
// Only this node's own faults count, since a fault of the backends or of the Kubernetes API would make every node
// unready at once. So a failure to reach the backends counts only if a peer does reach them, and an unreachable
// API counts only if it leaves this node with nothing to serve.
package readiness

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

// RestartWait is how long a restarted lbd waits for probes and for the API, if it has stored states and routes to serve with.
// Without this bound, the probe of a backend that never answers could delay readiness until keepalived moves the VIP away.
const RestartWait = 4 * time.Second

// ErrStopping is the reason that a node gives once it has begun to shut down.
var ErrStopping = errors.New("lbd is shutting down")

var (
	errUnprobed = errors.New("awaiting the first probes")
	errUnjoined = errors.New("awaiting the peers' flows")
	errNoRoutes = errors.New("the Kubernetes API has not listed the Ingresses, Gateways or Services, none are stored, and this node serves nothing else")
)

// Gate holds the node's readiness. It is safe for concurrent use, and takes no lock, so
// /readyz never waits for a reload.
type Gate struct {
	log *slog.Logger
	// probed is set once the first probes have ended.
	probed atomic.Bool
	// joined is set once probed is set and flow sync has copied the peers' flows. Like probed,
	// it stays set across reloads, so that no config change makes keepalived move the VIP.
	joined   atomic.Bool
	stopping atomic.Bool
	// passes counts the reconciler's passes (its rounds of decisions), and applyErr says why the
	// result of the latest pass could not be applied.
	passes   atomic.Uint64
	applyErr atomic.Pointer[error]
	// fault is set while the reconciler has been stuck, or failing, for too long.
	fault atomic.Pointer[error]
	// pathFault is set while only the peers reach the backends. reachesBackend is set while this node reaches a backend.
	pathFault      atomic.Pointer[pathError]
	reachesBackend atomic.Bool
	// cutOff is used only by Observe.
	cutOff cutOffDetector
	// routesPending is true while a start waits for the API to list the Ingresses. noRoutes is
	// true while the node has nothing to serve because its Ingresses are unknown.
	routesPending, noRoutes atomic.Bool
	// crashing is set while this process, which follows several crashes, has yet to show that it lasts.
	crashing atomic.Bool
	// changed is signalled when readiness may have changed. passed is signalled after each pass of the reconciler.
	changed, passed chan struct{}
}

// New returns a gate. Set ready only if this process takes over from a process that was ready.
func New(log *slog.Logger, ready bool) *Gate {
	g := &Gate{log: log, changed: make(chan struct{}, 1), passed: make(chan struct{}, 1)}
	g.probed.Store(ready)
	g.joined.Store(ready)
	return g
}

// Evidence gives the gate the facts that it needs from the reconciler after a pass.
type Evidence interface {
	// Informed reports whether the first probes have ended and the API's first lists of endpoints have arrived.
	Informed(now time.Time) bool
	// Synced reports whether the peers' flows have arrived.
	Synced() bool
	Path(now time.Time) PathEvidence
}

// Observe records a pass of the reconciler, and any error in applying its result to the tiers. tick says whether
// it was a periodic pass. Calls must not overlap.
func (g *Gate) Observe(e Evidence, applyErr error, tick bool, now time.Time) {
	defer sleep.Wake(g.passed)
	g.passes.Add(1)
	if applyErr == nil {
		g.applyErr.Store(nil)
	} else {
		g.applyErr.Store(new(fmt.Errorf("the data path has refused every update for %v: %w", longestFailure, applyErr)))
	}
	if !g.probed.Load() && applyErr == nil && !g.routesPending.Load() && e.Informed(now) {
		g.probed.Store(true)
	}
	starting := !g.joined.Load() && g.probed.Load() && e.Synced()
	if starting || tick && g.joined.Load() {
		g.judgePath(e.Path(now), starting, now)
	}
	if starting {
		g.joined.Store(true)
		if g.pathFault.Load() == nil && !g.noRoutes.Load() && !g.crashing.Load() {
			g.log.Info("ready")
		}
		sleep.Wake(g.changed)
	}
}

// Passed returns a channel that is signalled after each pass of the reconciler. It is for one reader.
func (g *Gate) Passed() <-chan struct{} { return g.passed }

// Err returns nil if the node is ready, or else the reason why it is not.
func (g *Gate) Err() error {
	// Observe sets pathFault before joined, so they are read in the opposite order.
	switch fault, joined, pathFault := g.fault.Load(), g.joined.Load(), g.pathFault.Load(); {
	case g.stopping.Load():
		return ErrStopping
	case fault != nil:
		return *fault
	case !g.probed.Load():
		return errUnprobed
	case !joined:
		return errUnjoined
	case pathFault != nil:
		return pathFault
	case g.noRoutes.Load():
		return errNoRoutes
	case g.crashing.Load():
		return errCrashing
	}
	return nil
}

// Joined reports whether the first probes have ended and the peers' flows have arrived. Once true, it stays true.
func (g *Gate) Joined() bool { return g.joined.Load() }

// Started reports whether the node is ready, or is unready only for a reason that a restart would not fix: only
// its peers reach the backends, the API has not given it any route yet, or earlier processes have crashed.
func (g *Gate) Started() bool {
	err := g.Err()
	_, onlyPeersReach := errors.AsType[*pathError](err)
	return err == nil || onlyPeersReach || errors.Is(err, errNoRoutes) || errors.Is(err, errCrashing)
}

// Stop makes the node unready for good. The data path may close at any moment after it.
func (g *Gate) Stop() { g.stopping.Store(true) }

// Stopping reports whether Stop has been called.
func (g *Gate) Stopping() bool { return g.stopping.Load() }

// SetRoutesPending says whether a start should still wait for the API's first list of routes.
func (g *Gate) SetRoutesPending(pending bool) { g.routesPending.Store(pending) }

// NoRoutes reports whether the node has nothing to serve because its Ingresses are unknown.
func (g *Gate) NoRoutes() bool { return g.noRoutes.Load() }

// SetNoRoutes says whether the node has nothing to serve because its Ingresses are unknown.
func (g *Gate) SetNoRoutes(none bool) {
	if g.noRoutes.Swap(none) == none {
		return
	}
	if none {
		g.log.Error("not ready; this node should get no traffic", "error", errNoRoutes)
	} else if g.Err() == nil {
		g.log.Info("ready")
	}
	sleep.Wake(g.changed)
}

// Failing reports whether the node is unready for another reason than that it is starting or stopping.
func (g *Gate) Failing() bool {
	return g.fault.Load() != nil || g.CutOff() || g.noRoutes.Load() || g.crashing.Load()
}

// Announce calls attract on each change of readiness, until ctx ends: with true to announce the routed addresses,
// and with false to withdraw them. A start and a stop withdraw nothing, so that a quick restart moves no traffic.
func (g *Gate) Announce(ctx context.Context, attract func(bool)) {
	for {
		switch {
		case g.stopping.Load():
		case g.Failing():
			attract(false)
		case g.Err() == nil:
			attract(true)
		}
		select {
		case <-ctx.Done():
			return
		case <-g.changed:
		}
	}
}
