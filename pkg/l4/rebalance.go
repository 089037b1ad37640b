package l4

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

const (
	// reconnectTime is how long reset clients get to connect again. client-go may
	// first back off for 1.6 s.
	reconnectTime = 5 * time.Second
	reconnectPoll = 20 * time.Millisecond
	// resetsAtOnce is the number of flows reset in one batch, which limits how long a Rebalance holds the lock.
	resetsAtOnce = 256
)

// RebalanceOptions changes what [Balancer.Rebalance] does.
type RebalanceOptions struct {
	// DryRun resets nothing, and returns at once.
	DryRun bool
	// Pool names one of [Service.Pools], which is then evened out in place of the service's own backends.
	Pool string
}

// Shift is what a [Balancer.Rebalance] did to one backend that takes new connections.
type Shift struct {
	Backend netip.AddrPort
	// Before and After count the backend's connections, and Reset counts those that were ended. In a dry run,
	// After assumes that each client reconnects to the least loaded backend.
	Before, Reset, After int
}

// quota holds the flows to reset for each target.
type quota map[maps.TargetKey]cut

// cut says which flows of one target to reset.
type cut struct {
	count int
	// spread takes the flows evenly from the quietest to the busiest, and not only the quietest.
	spread bool
}

// choose returns the flows to reset, from a list that has the quietest first.
func (c cut) choose(ranked []candidate) []candidate {
	chosen := slices.Clone(ranked[:min(c.count, len(ranked))])
	for i := 0; c.spread && i < len(chosen); i++ {
		chosen[i] = ranked[(2*i+1)*len(ranked)/(2*len(chosen))]
	}
	return chosen
}

// Rebalance evens out a service's connections. It resets as few as possible, so that after their clients reconnect no
// backend has more than 1.1 times the share that its weight gives it. Backends without weight are left
// alone. A UDP flow is forgotten, and its next datagram starts a new flow.
//
// It watches the flows for a second, and resets those that carried the least payload, the longest idle first. It then
// waits up to 5 s for the clients to reconnect. Under NAT, new connections go to the least loaded backends during that
// wait, even if the service uses Maglev. Under DSR or IPIP with Maglev they are hashed, so several calls may be needed.
//
// Under [LeastLoad], a backend loses connections only if it also has more than 1.1 times its share of [BackendStats.Load],
// and no greater part of them than it has too much load. Busy and quiet ones are then reset alike, so that load moves with them.
//
// With an error, it also returns what it had done by then. Only one call can run at a time, apart from dry runs.
func (b *Balancer) Rebalance(ctx context.Context, service string, options RebalanceOptions) ([]Shift, error) {
	if !options.DryRun {
		// A concurrent call would mistake the connections that this call has reset for more skew.
		if !b.rebalancing.TryLock() {
			return nil, errors.New("another rebalance is under way; wait for it to end")
		}
		defer b.rebalancing.Unlock()
	}
	shifts, wanted, err := b.plan(service, options.Pool)
	if err != nil || options.DryRun || len(wanted) == 0 {
		return shifts, err
	}
	ranked, err := b.quietestFirst(ctx, service, options.Pool, wanted)
	if err != nil {
		return nil, err
	}
	// Plan again, since the load and the backends may have changed during the sampling.
	if shifts, wanted, err = b.plan(service, options.Pool); err != nil || len(wanted) == 0 {
		return shifts, err
	}

	if err := b.setLeastConnService(service); err != nil {
		return nil, err
	}
	done, err := b.resetChosen(ctx, wanted, ranked)
	for i := range shifts {
		shifts[i].Reset = done[shifts[i].Backend]
	}
	return shifts, errors.Join(err, b.awaitReconnects(ctx, service, options.Pool, shifts), b.setLeastConnService(""))
}

// plan decides how many flows to reset for each backend. It evens out each listen address separately, since least-conn
// counts connections per listen address. It plans no reset if the totals over all of the service's listen addresses are
// even enough.
func (b *Balancer) plan(service, pool string) ([]Shift, quota, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	frontends := b.poolFrontends(service, pool)
	switch {
	case b.closed:
		return nil, nil, errClosed
	case pool != "" && len(frontends) == 0:
		return nil, nil, fmt.Errorf("no service named %q has a pool %q", service, pool)
	case service == "" || len(frontends) == 0:
		return nil, nil, fmt.Errorf("no service is named %q", service)
	case frontends[0].service.Balance == SourceHash:
		return nil, nil, errors.New("under balance: source each client would return to the same backend; change the weights, or use another balance")
	}

	var shifts []Shift
	var whole []even.Member
	index := map[netip.AddrPort]int{}
	for _, backend := range frontends[0].service.Backends {
		if backend.takesNew() {
			load := b.load(frontends, backend.Address)
			index[backend.Address] = len(shifts)
			shifts = append(shifts, Shift{Backend: backend.Address, Before: load, After: load})
			whole = append(whole, even.Member{Load: load, Weight: backend.Weight})
		}
	}
	if even.Skew(whole) <= even.Limit {
		return shifts, nil, nil
	}

	wanted, byLoad := quota{}, frontends[0].service.Balance == LeastLoad
	var surplus []float64
	if byLoad {
		surplus = b.surplusLoad(frontends, shifts, whole)
	}
	for _, f := range frontends {
		members := make([]even.Member, len(f.members))
		for i, m := range f.members {
			load := b.load([]*frontend{f}, m.Address)
			members[i] = even.Member{Load: load, Movable: load, Weight: m.Weight}
			if byLoad {
				members[i].Movable = int(math.Round(float64(load) * surplus[index[m.Address]]))
			}
		}
		taken := even.Fewest(members)
		for i, after := range even.Settle(members, taken) {
			shift := &shifts[index[f.members[i].Address]]
			shift.Reset += taken[i]
			shift.After += after - members[i].Load
			if taken[i] > 0 {
				wanted[f.key(shift.Backend)] = cut{taken[i], byLoad}
			}
		}
	}
	return shifts, wanted, nil
}

// surplusLoad returns [even.Surplus] for the [BackendStats.Load] of each backend in shifts. members holds their weights. The caller holds mu.
func (b *Balancer) surplusLoad(frontends []*frontend, shifts []Shift, members []even.Member) []float64 {
	members = slices.Clone(members)
	for i, shift := range shifts {
		var rate float64
		for _, f := range frontends {
			rate += b.pickerOf(f).rate(shift.Backend)
		}
		members[i].Load = even.RateLoad(rate)
	}
	return even.Surplus(members)
}

// poolFrontends returns a service's frontends or, if pool is not empty, their children for that SNI pool. The caller holds mu.
func (b *Balancer) poolFrontends(service, pool string) (frontends []*frontend) {
	if pool == "" {
		return b.frontendsOf(service)
	}
	for _, f := range b.frontendsOf(service) {
		if child := f.pools[pool]; child != nil {
			here := *child
			here.Listener = f.Listener // The frontends for the node's addresses share the pools of their wildcard.
			frontends = append(frontends, &here)
		}
	}
	return frontends
}

// pickerOf returns the picker of a frontend that is in force, or of its child for an SNI pool. The caller holds mu.
func (b *Balancer) pickerOf(f *frontend) *picker {
	return b.proxy.sockets[f.Listener].picker.ofPool(f.pool)
}

// load counts a backend's connections as least-conn does. The caller holds mu.
func (b *Balancer) load(frontends []*frontend, backend netip.AddrPort) (n int) {
	for _, f := range frontends {
		p := b.pickerOf(f)
		if upstream := p.upstream(backend); upstream != nil {
			n += upstream.Open()
		}
		n += p.forwarder.openFlows(f.key(backend))
	}
	return n
}

// upstream returns a target's upstream in the proxy, or nil if the target has been removed. The caller holds mu.
func (b *Balancer) upstream(key maps.TargetKey) *relay.Upstream {
	if s := b.proxy.sockets[key.Listener]; s != nil {
		return s.picker.upstream(key.Backend)
	}
	return nil
}

// resetChosen resets the wanted flows of each target, and returns the count for each backend.
func (b *Balancer) resetChosen(ctx context.Context, wanted quota, ranked map[maps.TargetKey][]candidate) (map[netip.AddrPort]int, error) {
	done := map[netip.AddrPort]int{}
	for key, cut := range wanted {
		for batch := range slices.Chunk(cut.choose(ranked[key]), resetsAtOnce) {
			n, err := b.resetBatch(key, batch)
			done[key.Backend] += n
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return done, err
			}
		}
	}
	return done, nil
}

// resetBatch ends some flows of one target, and returns how many were still open.
func (b *Balancer) resetBatch(key maps.TargetKey, batch []candidate) (n int, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.writable(); err != nil {
		return 0, err
	}
	var entries []maps.EntryID
	for _, c := range batch {
		if c.id.claim == nil {
			entries = append(entries, c.id.entry)
		} else if c.id.claim.Reset() {
			n++
			b.resets[resetRebalance]++
		}
	}
	if len(entries) == 0 {
		return n, nil
	}
	forwarded, err := b.forwarder.resetEntries(key, entries)
	return n + forwarded, err
}

func (k *kernelForwarder) resetEntries(key maps.TargetKey, entries []maps.EntryID) (int, error) {
	b := k.balancer
	flows, err := k.maps.AbortEntries(entries)
	b.report("reset connections", k.countAndReset(flows, func(maps.TargetKey) ResetReason { return resetRebalance }))
	relayed := map[netip.AddrPort]bool{}
	for _, flow := range flows {
		if flow.Path == maps.PathRelay {
			relayed[flow.Client] = true
			b.resets[resetRebalance]++
		}
	}
	if upstream := b.upstream(key); upstream != nil && len(relayed) > 0 {
		upstream.ResetAdopted(relayed)
	}
	return len(flows), err
}

// awaitReconnects updates each [Shift.After] until as many connections are open as before, or reconnectTime has passed.
func (b *Balancer) awaitReconnects(ctx context.Context, service, pool string, shifts []Shift) error {
	for start := time.Now(); b.recount(service, pool, shifts) > 0 && time.Since(start) < reconnectTime; {
		if sleep.For(ctx, reconnectPoll) != nil {
			return ctx.Err()
		}
	}
	return nil
}

// recount sets each [Shift.After], and returns how many fewer connections are open than before the resets.
func (b *Balancer) recount(service, pool string, shifts []Shift) (missing int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0
	}
	frontends := b.poolFrontends(service, pool)
	for i := range shifts {
		shifts[i].After = b.load(frontends, shifts[i].Backend)
		missing += shifts[i].Before - shifts[i].After
	}
	return missing
}

func (b *Balancer) setLeastConnService(service string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.writable(); err != nil {
		return err
	}
	return b.forceLeastConn(service)
}

// forceLeastConn switches the named service to least-conn, and every other service back to its own
// method. The caller holds mu.
func (b *Balancer) forceLeastConn(service string) error {
	if b.leastConnService == service {
		return nil
	}
	next := make([]*frontend, len(b.frontends))
	for i, f := range b.frontends {
		next[i] = f.withBalance(service)
	}
	if err := b.forwarder.program(b.network, next); err != nil {
		b.leastConnService = "" // The next Apply then restores each service's own method.
		return err
	}
	b.frontends, b.leastConnService = next, service
	b.proxy.set(next)
	return nil
}

// sampleTime is how long a Rebalance watches the flows to find the quiet ones.
const sampleTime = time.Second

// candidate is a flow that a Rebalance may reset.
type candidate struct {
	id flowID
	// payload is how many bytes the flow carried within sampleTime, and idle is how long it had been silent
	// before that. Idle time alone would mistake a TCP keep-alive for activity.
	payload uint32
	idle    time.Duration
}

// quietestFirst samples the open flows of the given targets, and returns each target's flows with the least active first.
func (b *Balancer) quietestFirst(ctx context.Context, service, pool string, targets quota) (map[maps.TargetKey][]candidate, error) {
	first := map[flowID]candidate{} // Here payload holds the flow's byte counter at the start of the sample.
	err := b.visit(service, func(s flowSample) bool {
		if !s.HalfOpen && !s.Copy && s.Pool == pool && targets[s.target].count > 0 {
			first[s.id] = candidate{s.id, s.progress, s.Idle}
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if sleep.For(ctx, sampleTime) != nil {
		return nil, ctx.Err()
	}

	ranked := map[maps.TargetKey][]candidate{}
	err = b.visit(service, func(s flowSample) bool {
		if c, ok := first[s.id]; ok {
			if s.Protocol == UDP {
				c.idle = s.Idle // UDP has no keep-alives, so its idle time is reliable.
			}
			ranked[s.target] = append(ranked[s.target], candidate{s.id, s.progress - c.payload, c.idle})
		}
		return true
	})
	for _, flows := range ranked {
		slices.SortFunc(flows, func(a, b candidate) int {
			return cmp.Or(cmp.Compare(a.payload, b.payload), cmp.Compare(b.idle, a.idle))
		})
	}
	return ranked, err
}
