package reconcile

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l7"
)

// trigger is the event that causes a pass, which is one round of deciding the backends' states and applying the
// changes. The trigger selects the pools to decide. Every pass also includes the pools with new probe reports,
// or with changes to their local drain requests.
type trigger int

const (
	onReport  trigger = iota // the pools whose probes have reported
	onCluster                // the pools that use Leases or watch a Service's endpoints
	onResolve                // the pools that have host names
	onTick                   // the pools that time or traffic may have changed
)

// Run makes a pass on each probe report, each change in the cluster or the DNS, and each tick.
// When ctx ends, it stops the probes and returns.
func (r *Reconciler) Run(ctx context.Context) {
	ticker := time.NewTicker(pool.Tick)
	defer ticker.Stop()
	r.readTraffic() // Later readings are compared with this one to see which counters have grown.
	for {
		select {
		case <-ctx.Done():
			r.mu.Lock()
			defer r.mu.Unlock()
			r.probes.Watch(nil)
			r.stopped = true
			return
		case <-r.probes.Arrived():
			_ = r.pass(onReport)
		case <-r.clusterChanged:
			_ = r.pass(onCluster)
		case <-r.resolver.Changed():
			_ = r.pass(onResolve)
		case <-ticker.C:
			r.readTraffic()
			_ = r.pass(onTick)
		}
	}
}

// Reconcile makes a pass now, and returns an error if the plan could not be applied to the tiers.
func (r *Reconciler) Reconcile() error { return r.pass(onTick) }

// pass decides the pools that a trigger selects, and applies what has changed. It returns r.applyErr, which the
// caller may ignore, since the error is logged and the next pass tries again.
func (r *Reconciler) pass(on trigger) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	reports, now := r.probes.Take(), time.Now()
	var due []*PoolState
	for _, ps := range r.plan.Pools {
		selected := on == onTick && ps.needsTick(now) || on == onCluster && ps.followsCluster() || on == onResolve && len(ps.Spec.Hosts) > 0
		if selected || r.drainsChanged[ps.Spec.Name] || reports[ps.Spec.Name] != nil {
			due = append(due, ps)
		}
	}
	clear(r.drainsChanged)
	sourcesMoved := on == onTick && r.followSources(false)
	changed := r.decidePools(due, reports, now)
	if r.applyErr != nil {
		changed.l4, changed.l7 = true, true
	}
	if len(r.plan.refused) > 0 && !now.Before(r.retryAt) {
		r.plan.retrying, changed.l4 = true, true
	}
	r.apply(changed)
	if r.syncErr != nil {
		r.applySync()
	}
	r.updateAPIServers()
	if changed.probes || sourcesMoved {
		r.watchProbes()
	}
	r.gate.Observe(evidence{r}, r.applyErr, on == onTick, now)
	return r.applyErr
}

// changes says which of the L4 tier, the L7 tier and the probes need to be updated from the plan.
type changes struct{ l4, l7, probes bool }

// decidePools updates the members and decides the states of some running pools, and returns what must be updated as a result.
func (r *Reconciler) decidePools(pools []*PoolState, reports map[string][]pool.Probe, now time.Time) changes {
	before, anyFinished := make([]pool.Snapshot, len(pools)), false
	problems, problemsChanged := make([]string, len(pools)), false
	for i, ps := range pools {
		before[i], problems[i] = ps.Snapshot, ps.objectProblem()
		r.refresh(ps, now)
	}
	changed := r.discover(pools, now)
	for i, ps := range pools {
		name, resets := ps.Spec.Name, ps.udpResets
		adopted := ps.adoptPeerOnly(r.traffic.PeerOnly, now)
		ps.decide(append(reports[name], r.probes.Overdue(name, now)...), r.traffic, now)
		logPool(r.log, name, before[i], ps.Snapshot)
		r.checkLeases(ps)
		if adopted || !sameEffect(before[i], ps.Snapshot) || !maps.Equal(resets, ps.udpResets) {
			changed.l4, changed.l7 = changed.l4 || ps.atL4(), changed.l7 || ps.Proxied
		}
		changed.probes = changed.probes || ps.mayBeProbed() && (adopted || !sameProbes(before[i], ps.Snapshot))
		anyFinished = anyFinished || ps.finished()
		problemsChanged = problemsChanged || ps.objectProblem() != problems[i]
	}
	if problemsChanged {
		r.refreshProblems()
	}
	if anyFinished {
		r.plan.dropFinished()
	}
	if changed.l7 {
		// A canary pool may fail open only while a primary pool of its route has no ready backend. The canaries
		// for which that has just changed are decided again now, so that they do not wait for the next pass.
		canaries := r.plan.staleCanaries()
		for _, ps := range canaries {
			ps.optional = !ps.optional
		}
		more := r.decidePools(canaries, nil, now)
		changed.l4, changed.probes = changed.l4 || more.l4, changed.probes || more.probes
	}
	return changed
}

// apply applies the running plan to the tiers that are marked in changed, and records any error in r.applyErr.
func (r *Reconciler) apply(changed changes) {
	rejected, err := r.tiers.update(&r.plan, changed)
	if err == nil && changed.l4 {
		err = r.followRejections(rejected, r.plan.services)
	}
	switch {
	case err != nil && r.applyErr == nil && !r.gate.Stopping():
		r.log.Error("cannot update the data path; will keep trying", "error", err)
	case err == nil && r.applyErr != nil:
		r.log.Info("the data path is up to date again")
	}
	r.applyErr = err
}

// readTraffic reads the counters of both tiers. At L7 it reads only the counters of the pools that the next tick will decide.
func (r *Reconciler) readTraffic() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var proxied []string
	now := time.Now()
	for _, ps := range r.plan.Pools {
		if ps.Proxied && ps.needsTick(now) {
			proxied = append(proxied, ps.Spec.Name)
		}
	}
	loads := l7.Stats{Backends: r.tiers.proxy.Loads(proxied...), Memory: r.tiers.proxy.Memory()}
	stats, err := r.tiers.path.Stats()
	if err == nil {
		previous := r.traffic
		r.traffic = previous.Next(stats, loads, time.Now())
		r.failures.Observe(previous, r.traffic)
	} else if r.statsErr == nil && !r.gate.Stopping() {
		r.log.Error("cannot follow the traffic; will keep trying", "error", fmt.Errorf("read the data path's counters: %w", err))
	}
	r.statsErr = err
}
