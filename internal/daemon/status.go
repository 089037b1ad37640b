package daemon

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// view is a copy of a plan, which can be described without the controller's lock.
type view struct {
	plan
	answers answers
}

func (c *controller) view() view {
	v := view{c.plan, c.answers}
	v.groups, v.ingress.groups, v.held = c.groups.copy(), c.ingress.groups.copy(), map[string]*group{}
	for service, g := range c.held {
		v.held[service] = v.groups.byName[g.config.Name]
	}
	return v
}

// Status joins the latest decisions with a fresh reading of the counters. That comes
// second, so that a backend is never shown as drained with a load from before.
func (c *controller) Status() (admin.Status, error) {
	c.mu.Lock()
	v, applyErr, kubernetes := c.view(), c.applyErr, c.kubernetesStatus()
	c.mu.Unlock()
	r, err := c.tiers.read(c.tiers.proxy.Stats())
	if err != nil {
		return admin.Status{}, err
	}
	held, err := heldAddresses(v.config.Services)
	if err != nil {
		return admin.Status{}, err
	}
	stats, unready := r.l4, c.unready()
	status := admin.Status{
		Ready: unready == nil, Hook: hookInUse(v.config.Node.Hook, stats.Interfaces),
		Flows: stats.Flows, MaxFlows: stats.MaxFlows, Drops: byReason(stats.Drops), Resets: byReason(stats.Resets),
		SuppressedAnswers: stats.SuppressedAnswers, Interfaces: []admin.Interface{}, Services: []admin.Service{}, Kubernetes: kubernetes,
		Ingress: v.ingress.status(c.intake.listed.Load()), ClientMemoryBytes: r.l7.Memory.Bytes, ShedClients: r.l7.Memory.Shed,
	}
	c.mu.Lock()
	status.Sync = c.syncStatus(stats.Sync)
	status.Failures = c.failureStatus()
	c.mu.Unlock()
	status.Certificates, status.FailedRenewals = v.certificateStatus(), c.renewalStatus()
	if unready != nil {
		status.NotReady = unready.Error()
	}
	if applyErr != nil {
		status.Error = applyErr.Error()
	}
	for _, i := range stats.Interfaces {
		status.Interfaces = append(status.Interfaces, admin.Interface{Name: i.Name, Hook: string(i.Hook)})
	}
	groups := v.allGroups()
	counts := newL7Counts(r.l7, groups)
	for _, s := range v.config.Services {
		status.Services = append(status.Services, v.serviceStatus(s, r, counts, held))
	}
	recent := v.answers.recent(r.l7, time.Now())
	status.Pools = make([]admin.Pool, 0, len(groups))
	for _, g := range groups {
		status.Pools = append(status.Pools, g.status(r, recent, counts.retries[g.config.Name]))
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

func (p plan) serviceStatus(s model.Service, r reading, counts l7Counts, held map[netip.Addr]bool) admin.Service {
	pools, used := p.poolsOf(s)
	status := admin.Service{
		Name: s.Name, Listen: s.Listen, Protocol: string(s.Protocol),
		Forward: string(s.Forward), Balance: string(s.Balance), Pool: s.Pool, L7: p.l7Status(s, pools, counts),
		VIP: string(s.VIP), VIPs: vipsOf(s, held), Backends: []admin.ServiceBackend{},
	}
	for _, name := range pools {
		status.Backends = append(status.Backends, p.targets(s, p.group(name), r)...)
	}
	// Connections may outlast the pool or the route that sent them to another pool.
	former := slices.Clone(counts.busy[s.Name])
	if g := p.held[s.Name]; g != nil && g.removed {
		former = append(former, g.config.Name)
	}
	for _, name := range former {
		if g := p.group(name); g != nil && !used[name] {
			idle := func(t admin.ServiceBackend) bool { return t.Connections == 0 }
			status.Backends = append(status.Backends, slices.DeleteFunc(p.targets(s, g, r), idle)...)
		}
	}
	return status
}

// poolsOf names each pool behind a service once, the file's first, as a list and a set.
func (p plan) poolsOf(s model.Service) (names []string, used map[string]bool) {
	routes := p.ingress.routes(s)
	names, used = []string{}, make(map[string]bool, len(routes))
	add := func(name string) {
		if !used[name] && name != "" {
			names, used[name] = append(names, name), true
		}
	}
	for _, name := range s.Pools() {
		add(name)
	}
	for i := range routes {
		add(routes[i].Pool)
		if canary := routes[i].Canary; canary != nil {
			add(canary.Pool)
		}
	}
	return names, used
}

// targets returns the traffic between a service and each member that it may use.
func (p plan) targets(s model.Service, g *group, r reading) []admin.ServiceBackend {
	var targets []admin.ServiceBackend
	total := 0
	for _, b := range g.snapshot.Backends {
		t := admin.ServiceBackend{Pool: g.config.Name, Name: b.Name, Address: b.Address}
		if p.held[s.Name] == g {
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
func (g *group) status(r reading, recent map[member]uint64, retries admin.Retries) admin.Pool {
	name := g.config.Name
	status := admin.Pool{
		Name: name, Source: admin.FromFile, FailOpen: g.snapshot.FailOpen, Removed: g.removed, Retries: retries, RetryBudget: g.budgetStatus(),
	}
	if g.origin != nil {
		status.Source = admin.FromIngress
	}
	if lease := g.config.Lease; lease != nil && lease.Selector != "" {
		status.Leases = &admin.Leases{Fresh: g.snapshot.Leases.Fresh, Stale: g.snapshot.Leases.Stale}
	}
	status.Backends = make([]admin.Backend, 0, len(g.snapshot.Backends))
	total := 0
	for _, b := range g.snapshot.Backends {
		key, carried := member{name, b.Address}, g.carried(b.Address, r)
		total += carried.Connections
		status.Backends = append(status.Backends, admin.Backend{
			Name: b.Name, Address: b.Address, State: string(b.State), Reason: b.Reason, Since: b.Since, ResetAt: b.ResetAt,
			Weight: b.Weight, EffectiveWeight: float64(b.EffectiveWeight) / pool.WeightScale,
			FailOpen: b.FailOpen, Removed: b.Removed, Traffic: carried,
			Alias: b.Alias, Discovered: b.Discovered, Lease: string(b.Lease), DrainRequested: b.DrainRequested,
			SourceBlocked: len(b.BlockedSources) > 0,
			Watches:       r.proxied[key].Watches, Requests: r.proxied[key].Requests, RecentRequests: recent[key],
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
