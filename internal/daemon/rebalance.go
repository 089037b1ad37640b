package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// hashedRounds bounds the rounds for a service whose successors land by hash.
const hashedRounds = 20

// Rebalance evens a service's load in each tier, and reports on it. It holds no lock
// meanwhile, so the states go on following the probes.
func (c *controller) Rebalance(ctx context.Context, r admin.RebalanceRequest) (admin.Rebalanced, error) {
	s, err := c.serviceNamed(r.Service)
	if err != nil {
		return admin.Rebalanced{}, err
	}
	status, err := c.fitToRebalance(s)
	if err != nil {
		return admin.Rebalanced{}, err
	}

	report := admin.Rebalanced{Service: s.Name, Notes: remarksOn(s, status)}
	var all []*levelling
	if !s.OnlyL7() {
		l, err := c.levelL4(ctx, s, r, status)
		if err != nil {
			return admin.Rebalanced{}, err
		}
		all = append(all, l)
	}
	if s.L7 != nil {
		levellings, err := c.levelL7(ctx, s, r.DryRun)
		if err != nil {
			return admin.Rebalanced{}, err
		}
		all = append(all, levellings...)
	}
	for _, l := range all {
		if len(l.Backends) > 0 {
			report.Pools = append(report.Pools, l.report())
		}
	}
	if len(report.Pools) == 0 {
		report.Notes = append(report.Notes, "Nothing to move.")
	}
	return report, nil
}

// fitToRebalance takes a reading, and refuses while moves could do harm.
func (c *controller) fitToRebalance(s model.Service) (admin.Status, error) {
	status, err := c.Status()
	switch {
	case err != nil:
		return status, err
	case !status.Ready:
		return status, errors.New("lbd is awaiting its first probes, or shutting down; rebalance once /readyz answers 200")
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

func targetsOf(s model.Service, status admin.Status) []admin.ServiceBackend {
	return statusOf(s, status).Backends
}

// busyPools returns those in which the service has connections.
func busyPools(s model.Service, status admin.Status) map[string]bool {
	busy := map[string]bool{}
	for _, t := range targetsOf(s, status) {
		if t.Connections > 0 {
			busy[t.Pool] = true
		}
	}
	return busy
}

// poolsToLevel returns the file's for the service, and the Ingresses' that it has load in.
func poolsToLevel(s model.Service, status admin.Status) []string {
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

// remarksOn names the load that a rebalance of the service does not touch.
func remarksOn(s model.Service, status admin.Status) (notes []string) {
	if s.L7 != nil && s.L7.Balance != l7.PerConnection {
		notes = append(notes, "Under l7.balance: request, requests even out by themselves.")
	}
	forwarded := func(t admin.ServiceBackend) bool { return t.Connections > t.L7 }
	if s.OnlyL7() && slices.ContainsFunc(targetsOf(s, status), forwarded) {
		notes = append(notes, "Its L4 connections are from before l7.select took every flow, and stay where they are.")
	}
	pools := poolsToLevel(s, status)
	for _, other := range status.Services {
		shares := func(t admin.ServiceBackend) bool { return t.Connections > 0 && slices.Contains(pools, t.Pool) }
		if i := slices.IndexFunc(other.Backends, shares); i >= 0 && other.Name != s.Name {
			notes = append(notes, fmt.Sprintf("Service %s also uses pool %s, and none of its clients is moved; `lbd rebalance %[1]s` does that.", other.Name, other.Backends[i].Pool))
		}
	}
	return notes
}

// levelL4 only proposes, unless the request allows resets.
func (c *controller) levelL4(ctx context.Context, s model.Service, r admin.RebalanceRequest, status admin.Status) (*levelling, error) {
	proposed := r.DryRun || !r.Reset
	l := newLevelling(s, s.L4Pool(), admin.L4Connections, status, proposed)
	l.hashed = s.Balance == l4.Maglev && s.Forward != l4.NAT
	for round := 1; len(l.Backends) > 0; round++ {
		shifts, err := c.tiers.path.Rebalance(ctx, s.Name, l4.RebalanceOptions{DryRun: proposed})
		reset := l.addShifts(shifts, round == 1)
		if reset > 0 && !proposed {
			c.log.Info("reset connections to rebalance", "service", s.Name, "connections", reset)
		}
		if err != nil {
			return nil, fmt.Errorf("rebalance %s, with %d connections reset so far: %w", s.Name, l.Moved(), err)
		}
		// A UDP client keeps its port, so another round would hash it alike.
		again := l.hashed && !proposed && s.Protocol != l4.UDP && reset > 0 && l.away() <= 0 && l.skew(after) > even.Limit
		if !again || round == hashedRounds {
			break
		}
		if _, err := c.fitToRebalance(s); err != nil {
			l.note("Stopped after round %d: %v.", round, err)
			break
		}
	}
	if l.Moved() > 0 && !r.Reset {
		l.note("Nothing was moved: at L4 only a reset moves a client, and only --reset allows that.")
	}
	if l.Moved() > 0 && s.L7 != nil && s.L7.Select.Percent > 0 && s.L7.Select.Percent < 100 {
		l.note("l7.select.percent sends some of these clients to the L7 tier, where this table does not see them.")
	}
	return l, nil
}
