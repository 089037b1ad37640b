package daemon

import (
	"fmt"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// Status joins the latest decisions with a fresh reading of the counters.
func (c *controller) Status() (admin.Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats, err := c.path.Stats()
	if err != nil {
		return admin.Status{}, fmt.Errorf("read the data path's counters: %w", err)
	}
	status := admin.Status{
		Ready: c.ready(), Hook: hookInUse(c.config.Node.Hook, stats.Interfaces),
		Flows: stats.Flows, MaxFlows: stats.MaxFlows, Drops: byReason(stats.Drops), Resets: byReason(stats.Resets),
		Interfaces: []admin.Interface{}, Services: []admin.Service{}, Pools: []admin.Pool{},
	}
	if c.applyErr != nil {
		status.Error = c.applyErr.Error()
	}
	for _, i := range stats.Interfaces {
		status.Interfaces = append(status.Interfaces, admin.Interface{Name: i.Name, Hook: string(i.Hook)})
	}
	counters := byTarget(stats)
	for _, s := range c.config.Services {
		status.Services = append(status.Services, findGroup(c.groups, s.Pool).serviceStatus(s, counters))
	}
	for _, g := range c.groups {
		status.Pools = append(status.Pools, g.poolStatus(counters))
	}
	return status, nil
}

func hookInUse(configured l4.Hook, interfaces []l4.InterfaceStats) string {
	if configured == l4.HookUserspace {
		return string(configured)
	}
	if len(interfaces) == 0 {
		return "none"
	}
	for _, i := range interfaces {
		if i.Hook != interfaces[0].Hook {
			return "mixed"
		}
	}
	return string(interfaces[0].Hook)
}

func byReason[Reason ~string](counts map[Reason]uint64) map[string]uint64 {
	named := make(map[string]uint64, len(counts))
	for reason, n := range counts {
		named[string(reason)] = n
	}
	return named
}

func (g *group) serviceStatus(s config.Service, counters map[target]l4.BackendStats) admin.Service {
	status := admin.Service{
		Name: s.Name, Listen: s.Listen, Protocol: string(s.Protocol),
		Forward: string(s.Forward), Balance: string(s.Balance), Pool: s.Pool,
	}
	backends := g.backendsOf(s.Name)
	for i, t := range tally(backends, []config.Service{s}, counters) {
		status.Backends = append(status.Backends, admin.Target{Pool: s.Pool, Name: backends[i].Name, Address: backends[i].Address, Traffic: t})
	}
	return status
}

func (g *group) poolStatus(counters map[target]l4.BackendStats) admin.Pool {
	status := admin.Pool{Name: g.config.Name, FailOpen: g.snapshot.FailOpen}
	for i, t := range tally(g.snapshot.Backends, g.services, counters) {
		b := g.snapshot.Backends[i]
		status.Backends = append(status.Backends, admin.Backend{
			Name: b.Name, Address: b.Address, State: string(b.State), Reason: b.Reason, Since: b.Since, ResetAt: b.ResetAt,
			Weight: b.Weight, EffectiveWeight: float64(b.EffectiveWeight) / pool.WeightScale,
			FailOpen: b.FailOpen, Removed: b.Removed, Traffic: t,
		})
	}
	status.Skew = skew(status.Backends)
	return status
}

// tally returns each backend's traffic, summed over services.
func tally(backends []pool.Backend, services []config.Service, counters map[target]l4.BackendStats) []admin.Traffic {
	sums := make([]admin.Traffic, len(backends))
	total := 0
	for i, b := range backends {
		for _, s := range services {
			c := counters[target{s.Name, b.Address}]
			sums[i].Connections += c.Connections
			sums[i].Proxied += c.Proxied
			sums[i].Opened += c.Opened
			sums[i].Packets += c.Packets
			sums[i].Bytes += c.Bytes
			total += c.Connections
		}
	}
	for i := range sums {
		sums[i].Share = float64(sums[i].Connections) / float64(max(total, 1))
	}
	return sums
}

// skew is the largest load per unit of weight among the ready backends, over
// their mean.
func skew(backends []admin.Backend) float64 {
	var largest, load, weight float64
	for _, b := range backends {
		if b.State == string(pool.Ready) {
			largest = max(largest, float64(b.Connections)/float64(b.Weight))
			load += float64(b.Connections)
			weight += float64(b.Weight)
		}
	}
	if load == 0 {
		return 1
	}
	return largest / (load / weight)
}
