package daemon

import (
	"net/netip"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/pkg/l7"
)

// l7Status returns nil for a service without l7.
func (p plan) l7Status(s config.Service, stats l7.Stats) *admin.L7 {
	if s.L7 == nil {
		return nil
	}
	status := &admin.L7{
		Sources: s.L7.Select.Sources, Percent: s.L7.Select.Percent, TLS: s.L7.TLS != nil,
		Balance: string(s.L7.Balance), Pools: s.Pools(), GoAways: map[string]uint64{}, WatchMoves: map[string]uint64{},
		Routes: []admin.Route{}, Responses: []admin.Responses{}, Latencies: []admin.Latency{},
	}
	for _, route := range s.L7.Routes {
		status.Routes = append(status.Routes, p.routeStatus(route))
	}
	for _, g := range stats.GoAways {
		if g.Service == s.Name {
			status.GoAways[string(g.Reason)] = g.Count
		}
	}
	for _, m := range stats.WatchMoves {
		if m.Service == s.Name {
			status.WatchMoves[string(m.Reason)] = m.Count
		}
	}
	for _, leg := range stats.Requests {
		if leg.Service == s.Name {
			status.Responses = append(status.Responses, p.responses(leg)...)
			status.Latencies = append(status.Latencies, latencyOf(leg))
		}
	}
	return status
}

func (p plan) routeStatus(r l7.Route) admin.Route {
	status := admin.Route{Name: r.Name, Host: r.Host, Path: r.Path, PathPrefix: r.PathPrefix, Pool: r.Pool}
	if c := r.Canary; c != nil {
		status.Canary = &admin.Canary{
			Pool: c.Pool, Weight: c.Weight, WeightTotal: c.WeightTotal, Header: c.Header, Cookie: c.Cookie, Suspended: p.suspended(r),
		}
	}
	if r.Retry != nil {
		status.Retries = r.Retry.Attempts
	}
	return status
}

func legOf(r l7.RequestStats) admin.Leg {
	return admin.Leg{Route: r.Route, Pool: r.Pool, Canary: r.Canary}
}

// responses leaves out the backends that have left, and so have no name.
func (p plan) responses(leg l7.RequestStats) []admin.Responses {
	names := map[netip.AddrPort]string{{}: ""}
	for _, b := range p.snapshot(leg.Pool).Backends {
		names[b.Address] = b.Name
	}
	var all []admin.Responses
	for _, r := range leg.Responses {
		if name, ok := names[r.Backend]; ok {
			all = append(all, admin.Responses{Leg: legOf(leg), Backend: name, Code: r.Code, Count: r.Count})
		}
	}
	return all
}

func latencyOf(leg l7.RequestStats) admin.Latency {
	latency := admin.Latency{Leg: legOf(leg), Count: leg.Count, Seconds: leg.Duration.Seconds()}
	for _, b := range leg.Buckets {
		latency.Buckets = append(latency.Buckets, admin.Bucket{Seconds: b.Within.Seconds(), Count: b.Count})
	}
	return latency
}

func retriesOf(pool string, stats l7.Stats) admin.Retries {
	for _, p := range stats.Pools {
		if p.Name == pool {
			return admin.Retries{Retried: p.Retried, Denied: p.Denied, Resent: p.Resent}
		}
	}
	return admin.Retries{}
}
