package daemon

import (
	"iter"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

// optionalPools returns the pools that the routes use only as a canary, beside pools that all serve.
func optionalPools(routes iter.Seq[*l7.Route], groups roster) map[string]bool {
	optional, serves := map[string]bool{}, map[string]bool{}
	for r := range routes {
		if r.Canary == nil {
			continue
		}
		if _, known := serves[r.Pool]; !known {
			g := groups.byName[r.Pool]
			serves[r.Pool] = g != nil && conditionOf(g.snapshot) == serving
		}
		soFar, known := optional[r.Canary.Pool]
		optional[r.Canary.Pool] = serves[r.Pool] && (soFar || !known)
	}
	for r := range routes {
		delete(optional, r.Pool)
	}
	return optional
}

// markOptional brings each [group.optional] of the file's pools up to date, and returns the groups in which it changed.
func (p plan) markOptional() (changed []*group) {
	optional := optionalPools(p.ownRoutes, p.groups)
	for _, s := range p.config.Services {
		delete(optional, s.Pool)
	}
	if k := p.config.Kubernetes; k != nil {
		delete(optional, k.Pool)
	}
	for _, g := range p.groups.list {
		if g.optional != optional[g.config.Name] {
			g.optional, changed = !g.optional, append(changed, g)
		}
	}
	return changed
}

// ownRoutes yields the routes of the file.
func (p plan) ownRoutes(yield func(*l7.Route) bool) {
	for _, s := range p.config.Services {
		for i := 0; s.L7 != nil && i < len(s.L7.Routes); i++ {
			if !yield(&s.L7.Routes[i]) {
				return
			}
		}
	}
}

// staleOptional returns the indexes of the groups whose [group.optional] must change. It leaves
// that to the caller, since a plan that is not yet in force shares groups with the running one.
func (p ingressPlan) staleOptional() (stale []int) {
	optional := optionalPools(func(yield func(*l7.Route) bool) {
		p.allRoutes(func(r *model.Route) bool { return yield(&r.Route) })
	}, p.groups)
	for i, g := range p.groups.list {
		if !g.removed && g.optional != optional[g.config.Name] {
			stale = append(stale, i)
		}
	}
	return stale
}
