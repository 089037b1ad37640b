package daemon

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// plan is a config with the decisions on its pools: all that the tiers are told.
type plan struct {
	config *config.Config
	layout layout
	// groups is in the order of config.Pools, and then holds the removed ones.
	groups roster
	// held has the group that the L4 tier holds for a service, if any, by its name.
	held    map[string]*group
	ingress ingressPlan
	// keyrings holds one for each service that ends TLS, by its name.
	keyrings map[string]*keyring
}

// newPlan returns what follows running, undecided and without its Ingresses.
func newPlan(cfg *config.Config, running plan, path dataPath, now time.Time) plan {
	p := plan{config: cfg, layout: newLayout(cfg), held: map[string]*group{}, keyrings: newKeyrings(cfg, running.keyrings)}
	p.groups = newGroups(p, running, path, now)
	for _, g := range p.groups.list {
		for _, s := range g.services {
			p.held[s.Name] = g
		}
	}
	return p
}

// adopts reports whether any member starts from what the data path held.
func (p plan) adopts() bool {
	return slices.ContainsFunc(p.groups.list, func(g *group) bool {
		return slices.ContainsFunc(g.members, func(m pool.Member) bool { return m.Adopt != nil })
	})
}

// group returns nil if no pool has that name.
func (p plan) group(name string) *group {
	if g := p.groups.byName[name]; g != nil {
		return g
	}
	return p.ingress.groups.byName[name]
}

// allGroups returns the file's, and then the Ingresses'.
func (p plan) allGroups() []*group { return slices.Concat(p.groups.list, p.ingress.groups.list) }

// snapshot is empty if no pool has that name.
func (p plan) snapshot(name string) pool.Snapshot {
	if g := p.group(name); g != nil {
		return g.snapshot
	}
	return pool.Snapshot{}
}

// forL4 returns the data path's part. start gets the flows that l7.select picks.
func (p plan) forL4(start func(service string, conn net.Conn, done func())) []l4.Service {
	var services []l4.Service
	for _, s := range p.config.Services {
		service := l4.Service{
			Name: s.Name, Listen: s.Listen, Protocol: s.Protocol, Forward: s.Forward,
			Balance: s.Balance, Sources: s.Sources, VIP: s.VIP, IdleTimeout: s.IdleTimeout, Allow: s.Allow,
		}
		service.Backends = p.held[s.Name].forL4(s.Name)
		if s.OnlyL7() {
			for i := range service.Backends {
				service.Backends[i].Weight = 0
			}
		}
		if s.L7 != nil {
			service.Divert = &l4.Divert{
				Sources: s.L7.Select.Sources, Percent: s.L7.Select.Percent, Passthrough: s.L7.Fallback == model.FallbackPassthrough,
				Start: func(conn net.Conn, done func()) { start(s.Name, conn, done) },
			}
		}
		services = append(services, service)
	}
	return services
}

// forL4 returns the members that the L4 tier holds for one of g.services. g may be nil.
func (g *group) forL4(service string) (backends []l4.Backend) {
	if g == nil {
		return nil
	}
	if g.notes == nil {
		for _, b := range g.snapshot.Backends {
			g.notes = append(g.notes, encodeNote(b.Name, b.Record))
		}
	}
	s := &g.services[slices.IndexFunc(g.services, func(s model.Service) bool { return s.Name == service })]
	for i := range g.snapshot.Backends {
		b := &g.snapshot.Backends[i]
		if key := (target{service, b.Address}); !b.Removed || g.lingering[key] {
			weight, reset := effect(b, g.path(s, b.Address))
			backends = append(backends, l4.Backend{Address: b.Address, Weight: weight, Reset: cmp.Or(reset, g.resets[key]), Note: g.notes[i]})
		}
	}
	return backends
}

// effect returns a backend's weight on one path, and why its connections there are reset, if they are.
func effect(b *pool.Backend, path pool.Path) (weight uint32, reset l4.ResetReason) {
	if b.Admits(path) {
		weight = b.EffectiveWeight
	}
	switch {
	case b.State == pool.Down:
		reset = l4.ResetDown
	case b.ExpiredOn(path):
		reset = l4.ResetDrainTimeout
	}
	return weight, reset
}

// forL7 returns the proxy's part.
func (p plan) forL7() l7.Config {
	cfg := l7.Config{ClientMemoryBytes: p.config.Node.ClientMemoryBytes}
	for _, s := range p.config.Services {
		if s.L7 != nil {
			cfg.Services = append(cfg.Services, l7.Service{
				Name: s.Name, TLS: p.serverTLS(s), Balance: s.L7.Balance, Routes: p.routes(s), Pool: s.Pool,
				GoAway: s.L7.GoAway, Limits: s.L7.Limits, IdleTimeout: s.IdleTimeout, AccessLog: s.L7.AccessLog,
				MoveWatches: s.L7.MoveWatches, TrustedProxies: s.L7.TrustedProxies,
			})
		}
	}
	for _, g := range p.allGroups() {
		if g.proxied {
			proxied := g.forL7()
			proxied.APIServers = p.config.Kubernetes != nil && p.config.Kubernetes.Pool == proxied.Name
			cfg.Pools = append(cfg.Pools, proxied)
		}
	}
	return cfg
}

func (p plan) serverTLS(s model.Service) *tls.Config {
	if k := p.keyrings[s.Name]; k != nil {
		return k.config
	}
	return nil
}

// routes has the file's first. It suspends each canary that has no ready backend while
// its route's own pool has one. Failing open is for when there is nothing better.
func (p plan) routes(s model.Service) []l7.Route {
	more := p.ingress.routes(s)
	routes := append(make([]l7.Route, 0, len(s.L7.Routes)+len(more)), s.L7.Routes...)
	for i := range more {
		routes = append(routes, more[i].Route)
	}
	for i, r := range routes {
		if p.suspended(r) {
			routes[i].Canary = &l7.Canary{Pool: r.Canary.Pool}
		}
	}
	return routes
}

func (p plan) suspended(r l7.Route) bool {
	return r.Canary != nil && conditionOf(p.snapshot(r.Canary.Pool)) != serving && conditionOf(p.snapshot(r.Pool)) == serving
}

func (g *group) forL7() l7.Pool {
	p := l7.Pool{
		Name: g.config.Name, Protocol: g.config.Protocol, TLS: g.config.TLS, Identity: g.config.Identity,
		RetryBudget: &g.config.RetryBudget, DrainTimeout: g.config.DrainTimeout,
	}
	for i := range g.snapshot.Backends {
		b := &g.snapshot.Backends[i]
		weight, reset := effect(b, g.ownPath(b.Address))
		p.Backends = append(p.Backends, l7.Backend{Address: b.Address, Weight: weight, Reset: reset != "", Leaving: b.Leaving})
	}
	return p
}

// sameEffect reports whether two snapshots ask the same of the tiers.
func sameEffect(a, b pool.Snapshot) bool {
	return slices.EqualFunc(a.Backends, b.Backends, func(a, b pool.Backend) bool {
		return a.Address == b.Address && a.Record == b.Record && a.EffectiveWeight == b.EffectiveWeight &&
			a.Expired == b.Expired && a.Leaving == b.Leaving && a.Name == b.Name &&
			slices.Equal(a.Sources, b.Sources) && slices.Equal(a.BlockedSources, b.BlockedSources)
	})
}
