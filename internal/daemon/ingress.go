package daemon

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

// ingressPlan is the part of a plan that comes from Ingresses.
type ingressPlan struct {
	// result is nil until there has been a config.
	result *model.Model
	// groups is in the order of result.Pools, and then holds the removed ones.
	groups roster
	// problems holds those of result, and then those of the endpoints that were left out.
	problems []model.Problem
	// unlisted holds the classes whose Ingresses are neither listed nor stored.
	unlisted []string
}

// unlistedRoutes stands in for the routes of such a class. A 404 would tell clients, and
// their caches, that the pages are gone.
var unlistedRoutes = []model.Route{{Route: l7.Route{
	Name: "ingress:/(unlisted)", Filters: []l7.Filter{l7.Unavailable("the Kubernetes API has not listed the Ingresses yet")},
}}}

// class is nil for a service that takes no Ingresses.
func (p ingressPlan) class(s model.Service) *model.RouteTable {
	if p.result == nil {
		return nil
	}
	return p.result.RouteTables[s.IngressClass()]
}

// routes returns those that follow the service's own.
func (p ingressPlan) routes(s model.Service) []model.Route {
	// A service's own pool may be the only way to the API, so it keeps its requests.
	if s.Pool == "" && slices.Contains(p.unlisted, s.IngressClass()) {
		return unlistedRoutes
	}
	if class := p.class(s); class != nil {
		return class.Routes
	}
	return nil
}

// nextIngresses returns what follows c.ingress, decided, under the listen addresses
// of l. It copies each group that it changes, so the result can be thrown away.
// Unless revet is set, it shares the groups whose pools are as they were.
func (c *controller) nextIngresses(result *model.Model, l layout, revet bool, now time.Time) ingressPlan {
	running := c.ingress.groups
	next := ingressPlan{result: result, groups: newRoster(len(result.Pools))}
	for _, p := range result.Pools {
		g := running.byName[p.Name]
		if g == nil || g.origin != p || g.removed || revet {
			g = newIngressGroup(p, g)
			c.bequest.seed(g, now)
			g.enlist(l.vetIngress(g, p.Discovered))
			c.decideUnprobed(g, now)
		}
		next.groups.add(g)
	}
	for _, g := range running.list {
		if next.groups.byName[g.config.Name] != nil {
			continue
		}
		if !g.removed {
			g = newIngressGroup(g.origin, g)
			g.removed = true
			g.enlist(nil)
			c.decideUnprobed(g, now)
		}
		if !g.finished() {
			next.groups.add(g)
		}
	}
	for _, i := range next.staleOptional() {
		g := *next.groups.list[i]
		g.members, g.optional = slices.Clone(g.members), !g.optional
		c.decideUnprobed(&g, now)
		next.groups.list[i], next.groups.byName[g.config.Name] = &g, &g
	}
	next.problems = slices.Concat(result.Problems, next.leftOutProblems())
	return next
}

// allRoutes yields those of every class, in the order of the classes' names.
func (p ingressPlan) allRoutes(yield func(*model.Route) bool) {
	for _, name := range slices.Sorted(maps.Keys(p.result.RouteTables)) {
		routes := p.result.RouteTables[name].Routes
		for i := range routes {
			if !yield(&routes[i]) {
				return
			}
		}
	}
}

// newIngressGroup carries on from old, unless that is nil. Its members are still old's.
func newIngressGroup(p *model.Pool, old *group) *group {
	g := &group{origin: p, proxied: true, config: model.Pool{
		Name: p.Name, Health: model.Health{Type: model.ProbeNone}, DrainTimeout: model.DefaultDrainTimeout,
		Protocol: p.Protocol, TLS: p.TLS, RetryBudget: p.RetryBudget, Identity: l7.NoIdentity,
	}}
	if old != nil {
		g.members, g.snapshot, g.optional = old.members, old.snapshot, old.optional
	}
	return g
}

// vetIngress returns the endpoints that g may use, and tells it of the others.
func (l layout) vetIngress(g *group, endpoints []model.Endpoint) []model.Endpoint {
	return slices.DeleteFunc(slices.Clone(endpoints), func(e model.Endpoint) bool {
		err := l.checkAddress(e.Address)
		if err == nil {
			return false
		}
		if g.found.leftOut == nil {
			g.found.leftOut = map[netip.AddrPort]error{}
		}
		g.found.leftOut[e.Address] = err
		return true
	})
}

// leftOutProblems tells each Ingress of the endpoints that its routes do without.
func (p ingressPlan) leftOutProblems() (problems []model.Problem) {
	messages := map[string]string{} // by pool
	for _, g := range p.groups.list {
		if len(g.found.leftOut) > 0 {
			messages[g.config.Name] = fmt.Sprintf("the Service %s: %s; correct its EndpointSlices", g.origin.Origin.Name, g.found.trouble())
		}
	}
	if len(messages) == 0 {
		return nil
	}
	told := map[model.Problem]bool{}
	tell := func(object model.Origin, poolName string) {
		problem := model.Problem{Object: object, Reason: model.InvalidBackend, Message: messages[poolName]}
		if problem.Message != "" && !told[problem] {
			problems, told[problem] = append(problems, problem), true
		}
	}
	for r := range p.allRoutes {
		tell(r.Origin, r.Pool)
		if r.Canary != nil {
			tell(r.CanaryOrigin, r.Canary.Pool)
		}
	}
	return problems
}

// serveIngresses puts a translation in force, and returns it with all its problems.
// On an error, the last one stays.
func (c *controller) serveIngresses(result *model.Model) (*model.Model, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if result == c.ingress.result && len(c.ingress.unlisted) == 0 {
		return c.ingress.report(), nil
	}
	next := c.plan
	next.ingress = c.nextIngresses(result, c.layout, false, time.Now())
	// A new host's first client must find its certificate.
	next.lendCertificates()
	if next.ingress.differsAtL7(c.ingress) {
		if err := c.tiers.updateL7(next); err != nil {
			c.lendCertificates()
			return nil, err
		}
	}
	logIngresses(c.log, c.ingress, next.ingress)
	c.plan = next
	return c.ingress.report(), nil
}

func (p ingressPlan) report() *model.Model {
	if len(p.problems) == len(p.result.Problems) {
		return p.result
	}
	report := *p.result
	report.Problems = p.problems
	return &report
}

// differsAtL7 is false if only the problems do.
func (p ingressPlan) differsAtL7(other ingressPlan) bool {
	return !maps.Equal(p.result.RouteTables, other.result.RouteTables) || !slices.Equal(p.groups.list, other.groups.list) ||
		!slices.Equal(p.unlisted, other.unlisted)
}

// lendCertificates gives each keyring those of its service's class.
func (p plan) lendCertificates() {
	for _, s := range p.config.Services {
		if k := p.keyrings[s.Name]; k != nil {
			k.class.Store(p.ingress.class(s))
		}
	}
}

// stepIngresses decides the pools that time alone may have changed, and reports
// whether the L7 tier must hear of it. The others cost next to nothing.
func (c *controller) stepIngresses(now time.Time) (changed bool) {
	swept := false
	for _, g := range c.ingress.groups.list {
		if !c.local.changed && !g.removed && !g.snapshot.Due(now) {
			continue
		}
		before := g.snapshot
		c.decideUnprobed(g, now)
		logChanges(c.log, g.config.Name, before, g.snapshot)
		changed, swept = changed || !sameEffect(before, g.snapshot), swept || g.finished()
	}
	if changed {
		// A canary fails open in the same step as the last backend of its route's own pool.
		for _, i := range c.ingress.staleOptional() {
			g := c.ingress.groups.list[i]
			before := g.snapshot
			g.optional = !g.optional
			c.decideUnprobed(g, now)
			logChanges(c.log, g.config.Name, before, g.snapshot)
		}
	}
	if swept {
		c.ingress.groups.sweep()
	}
	c.local.changed = false
	return changed
}
