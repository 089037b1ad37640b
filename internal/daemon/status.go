package daemon

import (
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// Status joins the latest decisions with a fresh reading of the counters.
func (c *controller) Status() (admin.Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, err := c.tiers.read()
	if err != nil {
		return admin.Status{}, err
	}
	held, err := heldAddresses(c.config.Services)
	if err != nil {
		return admin.Status{}, err
	}
	stats, unready := r.l4, c.unready()
	status := admin.Status{
		Ready: unready == nil, Hook: hookInUse(c.config.Node.Hook, stats.Interfaces),
		Flows: stats.Flows, MaxFlows: stats.MaxFlows, Drops: byReason(stats.Drops), Resets: byReason(stats.Resets),
		Interfaces: []admin.Interface{}, Services: []admin.Service{}, Pools: []admin.Pool{}, Kubernetes: c.kubernetesStatus(),
		Sync: c.syncStatus(stats.Sync),
	}
	if unready != nil {
		status.NotReady = unready.Error()
	}
	if c.applyErr != nil {
		status.Error = c.applyErr.Error()
	}
	for _, i := range stats.Interfaces {
		status.Interfaces = append(status.Interfaces, admin.Interface{Name: i.Name, Hook: string(i.Hook)})
	}
	for _, s := range c.config.Services {
		status.Services = append(status.Services, c.serviceStatus(s, r, held))
	}
	recent := c.traffic.recent(r)
	for _, g := range c.groups {
		status.Pools = append(status.Pools, g.status(r, recent))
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

func (p plan) serviceStatus(s config.Service, r reading, held map[netip.Addr]bool) admin.Service {
	status := admin.Service{
		Name: s.Name, Listen: s.Listen, Protocol: string(s.Protocol),
		Forward: string(s.Forward), Balance: string(s.Balance), Pool: s.Pool, L7: p.l7Status(s, r.l7),
		VIP: string(s.VIP), VIPs: vipsOf(s, held), Backends: []admin.Target{},
	}
	pools := s.Pools()
	for _, name := range pools {
		status.Backends = append(status.Backends, p.group(name).targets(s, r)...)
	}
	// Requests may outlast the route that sent them to another pool.
	for _, g := range p.groups {
		if g.proxied && !slices.Contains(pools, g.config.Name) {
			idle := func(t admin.Target) bool { return t.Connections == 0 }
			status.Backends = append(status.Backends, slices.DeleteFunc(g.targets(s, r), idle)...)
		}
	}
	return status
}

// targets returns the traffic between a service and each member that it may use.
func (g *group) targets(s config.Service, r reading) []admin.Target {
	var targets []admin.Target
	total := 0
	for _, b := range g.snapshot.Backends {
		t := admin.Target{Pool: g.config.Name, Name: b.Name, Address: b.Address}
		if s.L4Pool() == g.config.Name {
			addL4(&t.Traffic, r.forwarded[target{s.Name, b.Address}])
		}
		addL7(&t.Traffic, r.proxied[member{g.config.Name, b.Address}].Connections[s.Name])
		if !b.Removed || t.L7 > 0 || g.lingering[target{s.Name, b.Address}] {
			targets, total = append(targets, t), total+t.Connections
		}
	}
	for i := range targets {
		targets[i].Share = share(targets[i].Connections, total)
	}
	return targets
}

// status takes the requests that each member has lately answered.
func (g *group) status(r reading, recent map[member]uint64) admin.Pool {
	name := g.config.Name
	status := admin.Pool{Name: name, FailOpen: g.snapshot.FailOpen, Removed: g.removed, Retries: retriesOf(name, r.l7)}
	if lease := g.config.Lease; lease != nil && lease.Selector != "" {
		status.Leases = &admin.Leases{Fresh: g.snapshot.Leases.Fresh, Stale: g.snapshot.Leases.Stale}
	}
	aliases := map[netip.AddrPort]string{}
	for _, m := range g.members {
		aliases[m.Address] = m.Alias
	}
	status.Backends = []admin.Backend{}
	total := 0
	for _, b := range g.snapshot.Backends {
		key, carried := member{name, b.Address}, g.carried(b.Address, r)
		total += carried.Connections
		status.Backends = append(status.Backends, admin.Backend{
			Name: b.Name, Address: b.Address, State: string(b.State), Reason: b.Reason, Since: b.Since, ResetAt: b.ResetAt,
			Weight: b.Weight, EffectiveWeight: float64(b.EffectiveWeight) / pool.WeightScale,
			FailOpen: b.FailOpen, Removed: b.Removed, Traffic: carried,
			Alias: aliases[b.Address], Discovered: b.Discovered, Lease: string(b.Lease), DrainRequested: b.DrainRequested,
			Watches: r.proxied[key].Watches, Requests: r.proxied[key].Requests, RecentRequests: recent[key],
		})
	}
	for i := range status.Backends {
		status.Backends[i].Share = share(status.Backends[i].Connections, total)
	}
	status.Skew = skew(status.Backends, func(b admin.Backend) int { return b.Connections })
	status.RequestSkew = skew(status.Backends, func(b admin.Backend) int { return int(b.RecentRequests) })
	status.WatchSkew = skew(status.Backends, func(b admin.Backend) int { return b.Watches })
	return status
}

func share(part, total int) float64 { return float64(part) / float64(max(total, 1)) }

// skew is that of one kind of load among the ready backends, by their configured weights.
func skew(backends []admin.Backend, load func(admin.Backend) int) float64 {
	var members []even.Member
	for _, b := range backends {
		if b.State == string(pool.Ready) {
			members = append(members, even.Member{Load: load(b), Weight: b.Weight})
		}
	}
	return even.Skew(members)
}
