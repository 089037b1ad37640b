package daemon

import (
	"cmp"
	"slices"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l7"
)

// l7Counts sorts the L7 tier's counts by what asks for them.
type l7Counts struct {
	// These are by service. busy names the pools on which it has clients.
	legs       map[string][]l7.RequestStats
	goAways    map[string]map[string]uint64
	watchMoves map[string]map[string]uint64
	busy       map[string][]string

	retries map[string]admin.Retries // by pool
	names   map[member]string
}

func newL7Counts(stats l7.Stats, groups []*group) l7Counts {
	c := l7Counts{
		legs: map[string][]l7.RequestStats{}, goAways: map[string]map[string]uint64{}, watchMoves: map[string]map[string]uint64{},
		busy: map[string][]string{}, retries: make(map[string]admin.Retries, len(groups)), names: make(map[member]string, len(groups)),
	}
	for _, leg := range stats.Requests {
		c.legs[leg.Service] = append(c.legs[leg.Service], leg)
	}
	count := func(byService map[string]map[string]uint64, service string, reason l7.GoAwayReason, n uint64) {
		if byService[service] == nil {
			byService[service] = map[string]uint64{}
		}
		byService[service][string(reason)] = n
	}
	for _, g := range stats.GoAways {
		count(c.goAways, g.Service, g.Reason, g.Count)
	}
	for _, m := range stats.WatchMoves {
		count(c.watchMoves, m.Service, m.Reason, m.Count)
	}
	for _, b := range stats.Backends { // in the order of their pools
		for service := range b.Connections {
			if pools := c.busy[service]; len(pools) == 0 || pools[len(pools)-1] != b.Pool {
				c.busy[service] = append(pools, b.Pool)
			}
		}
	}
	for _, p := range stats.Pools {
		c.retries[p.Name] = admin.Retries{Retried: p.Retried, Denied: p.Denied, Resent: p.Resent}
	}
	for _, g := range groups {
		for _, b := range g.snapshot.Backends {
			c.names[member{g.config.Name, b.Address}] = b.Name
		}
	}
	return c
}

// l7Status returns nil for a service without l7.
func (p plan) l7Status(s model.Service, pools []string, counts l7Counts) *admin.L7 {
	if s.L7 == nil {
		return nil
	}
	more := p.ingress.routes(s)
	status := &admin.L7{
		Sources: s.L7.Select.Sources, Percent: s.L7.Select.Percent, TLS: s.L7.TLS != nil, IngressClass: s.IngressClass(),
		Balance: string(s.L7.Balance), Pools: pools, GoAways: byReason(counts.goAways[s.Name]), WatchMoves: byReason(counts.watchMoves[s.Name]),
		Routes: make([]admin.Route, 0, len(s.L7.Routes)+len(more)), Responses: []admin.Responses{}, Latencies: []admin.Latency{},
	}
	for _, route := range s.L7.Routes {
		status.Routes = append(status.Routes, p.routeStatus(route))
	}
	for _, route := range more {
		status.Routes = append(status.Routes, p.ingressRouteStatus(route))
	}
	for _, leg := range counts.legs[s.Name] {
		status.Responses = append(status.Responses, counts.responses(leg)...)
		status.Latencies = append(status.Latencies, latencyOf(leg))
	}
	return status
}

func (p plan) routeStatus(r l7.Route) admin.Route {
	status := admin.Route{
		Name: r.Name, Source: admin.FromFile, Host: r.Host, Path: r.Path, PathPrefix: r.PathPrefix, PathStart: r.PathStart,
		Pool: r.Pool, RequireTLS: r.RequireTLS,
	}
	if r.PathPattern != nil {
		status.PathPattern = r.PathPattern.String()
	}
	if c := r.Canary; c != nil {
		status.Canary = &admin.Canary{
			Pool: c.Pool, Weight: c.Weight, WeightTotal: cmp.Or(c.WeightTotal, limit.DefaultWeightTotal),
			Header: c.Header, Cookie: c.Cookie, Suspended: p.suspended(r),
		}
		takesWork := slices.ContainsFunc(p.snapshot(c.Pool).Backends, func(b pool.Backend) bool { return b.EffectiveWeight > 0 })
		if takesWork && !status.Canary.Suspended {
			status.Canary.EffectiveWeight = c.Weight
		}
	}
	if r.Retry != nil {
		status.Retries = r.Retry.Attempts
	}
	return status
}

func legOf(r l7.RequestStats) admin.Destination {
	return admin.Destination{Route: r.Route, Pool: r.Pool, Canary: r.Canary}
}

// responses leaves out the backends that have left, and so have no name.
func (c l7Counts) responses(leg l7.RequestStats) []admin.Responses {
	var all []admin.Responses
	for _, r := range leg.Responses {
		if name, ok := c.names[member{leg.Pool, r.Backend}]; ok || !r.Backend.IsValid() {
			all = append(all, admin.Responses{Destination: legOf(leg), Backend: name, Code: r.Code, Count: r.Count})
		}
	}
	return all
}

func latencyOf(leg l7.RequestStats) admin.Latency {
	latency := admin.Latency{Destination: legOf(leg), Count: leg.Count, Seconds: leg.Duration.Seconds()}
	for _, b := range leg.Buckets {
		latency.Buckets = append(latency.Buckets, admin.Bucket{Seconds: b.Within.Seconds(), Count: b.Count})
	}
	return latency
}

// budgetStatus is nil for a pool that the L7 tier does not use.
func (g *group) budgetStatus() *admin.RetryBudget {
	if !g.proxied {
		return nil
	}
	b := g.config.RetryBudget
	status := &admin.RetryBudget{
		Percent: b.Percent, IntervalSeconds: b.Interval.Seconds(), MinRetries: b.MinRetries, MinIntervalSeconds: b.MinInterval.Seconds(),
		Source: admin.FromFile,
	}
	switch {
	case g.origin != nil && g.origin.BudgetPolicy != model.Origin{}:
		status.Source, status.Policy = admin.FromPolicy, g.origin.BudgetPolicy.String()
	case b == defaultBudget:
		status.Source = admin.FromDefault
	}
	return status
}

var defaultBudget = l7.RetryBudget{
	Percent: limit.DefaultBudgetPercent, Interval: limit.DefaultBudgetInterval,
	MinRetries: limit.DefaultMinRetries, MinInterval: limit.DefaultMinInterval,
}
