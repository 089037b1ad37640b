package status

import (
	"net/netip"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/reconcile"
	"github.com/lbd/lbd/pkg/l4"
)

func (r *report) describePool(p *reconcile.PoolState) admin.Pool {
	name, snapshot := p.Spec.Name, p.Snapshot
	described := admin.Pool{
		Name: name, Source: r.poolSource(p.Spec), Origin: describeOrigin(p.Spec.Origin), FailOpen: snapshot.FailOpen, Removed: p.Removed,
		OnBackup: snapshot.OnBackup, Hosts: describeHosts(p),
		Retries: r.counts.retries[name], RetryBudget: describeBudget(p), Backends: make([]admin.Backend, 0, len(snapshot.Backends)),
	}
	if lease := p.Spec.Lease; lease != nil && lease.Selector != "" {
		described.Leases = &admin.Leases{Fresh: snapshot.Leases.Fresh, Stale: snapshot.Leases.Stale}
	}
	for _, group := range p.Spec.Split {
		described.Split = append(described.Split, admin.Share(group))
	}
	total := 0
	for _, b := range snapshot.Backends {
		carried, proxied := r.reading.OfPool(name, p.L4Services, b.Address), r.reading.L7Backend(name, b.Address)
		total += carried.Connections
		described.Backends = append(described.Backends, admin.Backend{
			Name: b.Name, Address: b.Address, State: string(b.State), Startup: string(b.Startup()), Reason: b.Reason, Since: b.Since, ResetAt: b.ResetAt,
			Weight: b.Weight, EffectiveWeight: float64(b.EffectiveWeight) / pool.WeightScale,
			FailOpen: b.FailOpen, Removed: b.Removed, Traffic: carried, SourceBlocked: len(b.BlockedSources) > 0,
			Backup: b.Backup, Standby: b.Standby, Host: b.Host,
			Alias: b.Alias, Discovered: b.Discovered, Lease: string(b.Lease), DrainRequested: b.DrainRequested,
			Watches: proxied.Watches, Requests: proxied.Requests, RecentRequests: r.recent[model.PoolBackend{Pool: name, Address: b.Address}],
		})
	}
	for i := range described.Backends {
		described.Backends[i].Share = share(described.Backends[i].Connections, total)
	}
	described.Skew = skew(described.Backends, func(b admin.Backend) int { return b.Connections })
	if r.byLoad[name] {
		described.LoadSkew = skew(described.Backends, func(b admin.Backend) int { return even.RateLoad(b.Load) })
	}
	described.RequestSkew = skew(described.Backends, func(b admin.Backend) int { return int(b.RecentRequests) })
	described.WatchSkew = skew(described.Backends, func(b admin.Backend) int { return b.Watches })
	return described
}

// poolsByLoad marks the pools that get L4 connections, and only from services with balance: least-load.
func poolsByLoad(v *reconcile.View) map[string]bool {
	byLoad := map[string]bool{}
	for _, s := range v.Model.Services {
		pools := v.SNIPools(s.Name)
		if own := v.L4Pool(s.Name); own != nil && !s.OnlyL7() {
			pools = append(pools, own)
		}
		for _, p := range pools {
			soFar, seen := byLoad[p.Spec.Name]
			byLoad[p.Spec.Name] = (soFar || !seen) && s.Balance == l4.LeastLoad
		}
	}
	return byLoad
}

func describeHosts(p *reconcile.PoolState) (hosts []admin.Host) {
	for _, h := range p.Hosts() {
		hosts = append(hosts, admin.Host{
			Name: h.Name, Host: h.Host, Addresses: append([]netip.Addr{}, h.Usable...), Failure: string(h.Failure), Error: h.Detail, LeftOut: h.LeftOut,
		})
	}
	return hosts
}

func (r *report) poolSource(p *model.Pool) admin.Source {
	if !p.Origin.IsFile() && (r.ingressPools[p.Name] || !r.Config.HasClusterServices()) {
		return admin.FromIngress
	}
	return sourceOf(p.Origin)
}

// describeBudget returns a pool's retry budget, or nil for a pool that the L7 tier does not use.
func describeBudget(p *reconcile.PoolState) *admin.RetryBudget {
	if !p.Proxied {
		return nil
	}
	b := p.Spec.RetryBudget
	described := &admin.RetryBudget{
		Percent: b.Percent, IntervalSeconds: b.Interval.Seconds(), MinRetries: b.MinRetries, MinIntervalSeconds: b.MinInterval.Seconds(),
		Source: admin.FromFile,
	}
	switch {
	case !p.Spec.BudgetPolicy.IsFile():
		described.Source, described.Policy = admin.FromPolicy, p.Spec.BudgetPolicy.String()
	case b == model.DefaultRetryBudget, !p.Spec.Origin.IsFile():
		described.Source = admin.FromDefault
	}
	return described
}

func share(part, total int) float64 { return float64(part) / float64(max(total, 1)) }

// skew returns the skew of one kind of load among the ready backends that are not on
// standby. Each backend's load is divided by its configured weight.
func skew(backends []admin.Backend, load func(admin.Backend) int) float64 {
	var members []even.Member
	for _, b := range backends {
		if b.State == string(pool.Ready) && !b.Standby {
			members = append(members, even.Member{Load: load(b), Weight: b.Weight})
		}
	}
	return even.Skew(members)
}
