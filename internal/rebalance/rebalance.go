// Package rebalance carries out `lbd rebalance`. The tiers choose and move the clients. This
// package decides whether that is safe, measures the result, and explains it.
package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// hashedRounds bounds the rounds of resets for a service whose clients get a backend by hash
	// when they reconnect. Some of them land on a busy backend again, so one round is not enough.
	hashedRounds = 20
	// settleTime is how long a rebalance waits for the clients that the L7 tier has moved to reconnect.
	settleTime = 5 * time.Second
	settlePoll = 50 * time.Millisecond
)

// Rebalancer moves clients between backends. Set all its fields. It holds no lock, so probes still change backends' states meanwhile.
type Rebalancer struct {
	Status func() (admin.Status, error)
	// L4 and L7 are the tiers' Rebalance methods.
	L4  func(context.Context, string, l4.RebalanceOptions) ([]l4.Shift, error)
	L7  func(string, l7.RebalanceOptions) []l7.Moves
	Log *slog.Logger
}

// Run evens out a service's load in each tier, and reports on it.
func (rb Rebalancer) Run(ctx context.Context, s model.Service, r admin.RebalanceRequest) (admin.Rebalanced, error) {
	status, err := rb.safeStatus(s)
	if err != nil {
		return admin.Rebalanced{}, err
	}

	report := admin.Rebalanced{Service: s.Name, Notes: untouchedLoad(s, status)}
	var all []*tally
	for _, sniPool := range l4Pools(s, status) {
		t, err := rb.rebalanceL4(ctx, s, sniPool, r)
		if err != nil {
			return admin.Rebalanced{}, err
		}
		all = append(all, t)
	}
	if s.L7 != nil {
		tallies, err := rb.rebalanceL7(ctx, s, r.DryRun)
		if err != nil {
			return admin.Rebalanced{}, err
		}
		all = append(all, tallies...)
	}
	for _, t := range all {
		if len(t.Backends) > 0 {
			report.Pools = append(report.Pools, t.report())
		}
	}
	if len(report.Pools) == 0 {
		report.Notes = append(report.Notes, "Nothing to move.")
	}
	return report, nil
}

// safeStatus returns a fresh status, or an error while moving clients could do harm.
func (rb Rebalancer) safeStatus(s model.Service) (admin.Status, error) {
	status, err := rb.Status()
	switch {
	case err != nil:
		return status, err
	case !status.Ready:
		return status, fmt.Errorf("lbd is not ready (%s); rebalance once /readyz answers 200", status.NotReady)
	case status.Error != "":
		return status, fmt.Errorf("the data path lags behind the backends' states: %s; fix that first", status.Error)
	}
	busy := busyPools(s, status)
	for _, p := range status.Pools {
		if p.FailOpen && busy[p.Name] {
			return status, fmt.Errorf("pool %s has no ready backend and is failing open, so a client that is moved may not get back; rebalance once one is ready", p.Name)
		}
	}
	return status, nil
}

func statusOf(s model.Service, status admin.Status) admin.Service {
	for _, service := range status.Services {
		if service.Name == s.Name {
			return service
		}
	}
	return admin.Service{}
}

// busyPools returns the pools in which the service has connections.
func busyPools(s model.Service, status admin.Status) map[string]bool {
	busy := map[string]bool{}
	for _, b := range statusOf(s, status).Backends {
		if b.Connections > 0 {
			busy[b.Pool] = true
		}
	}
	return busy
}

// l4Pools returns each [l4.RebalanceOptions.Pool] to even out: "" for the service's own pool, and the SNI pools in which it has connections.
func l4Pools(s model.Service, status admin.Status) (pools []string) {
	if !s.OnlyL7() {
		pools = append(pools, "")
	}
	busy := busyPools(s, status)
	for _, sni := range statusOf(s, status).SNI {
		if busy[sni.Pool] && len(sni.Hosts) > 0 {
			pools = append(pools, sni.Pool)
		}
	}
	return pools
}

// poolsToRebalance returns the service's own pools, and those of its Ingresses in which it has load.
func poolsToRebalance(s model.Service, status admin.Status) []string {
	pools := s.Pools()
	if proxy := statusOf(s, status).L7; proxy != nil {
		busy := busyPools(s, status)
		for _, name := range proxy.Pools {
			if busy[name] && !slices.Contains(pools, name) {
				pools = append(pools, name)
			}
		}
	}
	return pools
}

// untouchedLoad returns a note for the user on each kind of load that a rebalance of the service does not move.
func untouchedLoad(s model.Service, status admin.Status) (notes []string) {
	if s.L7 != nil && s.L7.Balance != l7.PerConnection {
		notes = append(notes, "Under l7.balance: request, requests even out by themselves.")
	}
	forwarded := func(b admin.ServiceBackend) bool { return b.Pool == s.L4Pool() && b.Connections > b.L7 }
	if s.OnlyL7() && slices.ContainsFunc(statusOf(s, status).Backends, forwarded) {
		notes = append(notes, "Its L4 connections are from before l7.select took every flow, and stay where they are.")
	}
	pools := append(poolsToRebalance(s, status), l4Pools(s, status)...)
	for _, other := range status.Services {
		shares := func(b admin.ServiceBackend) bool { return b.Connections > 0 && slices.Contains(pools, b.Pool) }
		if i := slices.IndexFunc(other.Backends, shares); i >= 0 && other.Name != s.Name {
			notes = append(notes, fmt.Sprintf("Service %s also uses pool %s, and none of its clients is moved; `lbd rebalance %[1]s` does that.", other.Name, other.Backends[i].Pool))
		}
	}
	return notes
}

// rebalanceL4 resets connections if the request allows that, and otherwise only proposes the resets. sniPool is empty for
// the service's own pool.
func (rb Rebalancer) rebalanceL4(ctx context.Context, s model.Service, sniPool string, r admin.RebalanceRequest) (*tally, error) {
	status, err := rb.safeStatus(s)
	if err != nil {
		return nil, err
	}
	proposed := r.DryRun || !r.Reset
	t := newTally(s, cmp.Or(sniPool, s.L4Pool()), admin.L4Connections, status, proposed)
	t.hashed = s.Balance == l4.Maglev && s.Forward != l4.NAT && sniPool == ""
	if s.Balance == l4.LeastLoad {
		t.LoadSkew = t.loadSkew(s, status)
	}
	for round := 1; len(t.Backends) > 0; round++ {
		shifts, err := rb.L4(ctx, s.Name, l4.RebalanceOptions{DryRun: proposed, Pool: sniPool})
		reset := t.addShifts(shifts, round == 1)
		if reset > 0 && !proposed {
			rb.Log.Info("reset connections to rebalance", "service", s.Name, "pool", t.Pool, "connections", reset)
		}
		if err != nil {
			return nil, fmt.Errorf("rebalance %s, with %d connections reset so far: %w", s.Name, t.Moved(), err)
		}
		// A UDP client keeps its source port, so another round would hash it to the same backend.
		again := t.hashed && !proposed && s.Protocol != l4.UDP && reset > 0 && t.away() <= 0 && t.skew(after) > even.Limit
		if !again || round == hashedRounds {
			break
		}
		if _, err := rb.safeStatus(s); err != nil {
			t.note("Stopped after round %d: %v.", round, err)
			break
		}
	}
	if t.Moved() > 0 && !r.Reset {
		t.note("Nothing was moved: at L4 only a reset moves a client, and only --reset allows that.")
	}
	if t.Moved() > 0 && sniPool == "" && s.L7 != nil && s.L7.Select.Percent > 0 && s.L7.Select.Percent < 100 {
		t.note("l7.select.percent sends some of these clients to the L7 tier, where this table does not see them.")
	}
	return t, nil
}

// rebalanceL7 moves the connections and Kubernetes watches that can be moved without failing
// a request or forcing a client to repeat its LIST.
func (rb Rebalancer) rebalanceL7(ctx context.Context, s model.Service, dryRun bool) ([]*tally, error) {
	status, err := rb.safeStatus(s)
	if err != nil {
		return nil, err
	}
	moves := rb.L7(s.Name, l7.RebalanceOptions{DryRun: dryRun})
	var all []*tally
	for _, name := range poolsToRebalance(s, status) {
		if s.L7.Balance == l7.PerConnection {
			all = append(all, newTally(s, name, admin.L7Connections, status, dryRun))
		}
		if p, _ := status.Pool(name); slices.ContainsFunc(p.Backends, func(b admin.Backend) bool { return b.Watches > 0 }) {
			all = append(all, newTally(s, name, admin.Watches, status, dryRun))
		}
	}
	for _, t := range all {
		t.addMoves(moves)
		if t.Moved() > 0 && !dryRun {
			rb.Log.Info("moved clients to rebalance", "service", s.Name, "pool", t.Pool, "measure", t.Measure, "moves", t.Moved())
		}
	}
	if dryRun {
		return all, nil
	}
	return all, rb.settle(ctx, s, all)
}

// settle polls the loads until they show the effect of the moves, or until settleTime has passed.
func (rb Rebalancer) settle(ctx context.Context, s model.Service, all []*tally) error {
	pending := slices.DeleteFunc(slices.Clone(all), func(t *tally) bool { return t.Moved() == 0 })
	for start := time.Now(); len(pending) > 0 && time.Since(start) < settleTime; {
		if err := sleep.For(ctx, settlePoll); err != nil {
			return err
		}
		status, err := rb.Status()
		if err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, func(t *tally) bool {
			t.measure(s, status)
			return t.settled()
		})
	}
	return nil
}
