package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/pool"
)

// admissionRetry is the time between tries of the endpoints that were left out.
const admissionRetry = 10 * time.Second

// discovery is how a group stands with its EndpointSlices.
type discovery struct {
	// endpoints is what the group goes by: the last good membership, or for want
	// of one the backends that were in service.
	endpoints []kube.Endpoint
	// settled is when they last became members; zero if that is still to do.
	settled time.Time
	// leftOut says why some did not.
	leftOut map[netip.AddrPort]error
	// err says why the slices give no membership.
	err error
	// awaited is set while the API's first answer is all that is missing.
	awaited bool
}

// trouble is empty if there is none.
func (d discovery) trouble() string {
	if d.err != nil {
		return d.err.Error()
	}
	if len(d.leftOut) == 0 {
		return ""
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(d.leftOut)), netip.AddrPort.Compare)
	if more := len(d.leftOut) - 1; more > 0 {
		return fmt.Sprintf("left out %d endpoints, such as %v: %v", more+1, first, d.leftOut[first])
	}
	return fmt.Sprintf("left out the endpoint %v: %v", first, d.leftOut[first])
}

// standIn keeps a backend in service until the API says whether it belongs. That is
// one that was discovered, or any if the pool would otherwise have nobody.
func (g *group) standIn(m pool.Member) {
	listed := slices.ContainsFunc(g.found.endpoints, func(e kube.Endpoint) bool { return e.Address == m.Address })
	if g.config.Endpoints != nil && !listed && (m.Discovered || len(g.config.Backends) == 0) {
		g.found.endpoints = append(g.found.endpoints, kube.Endpoint{Name: cmp.Or(m.Alias, m.Name), Address: m.Address, Listing: m.Listing, TCP: true, UDP: true})
	}
}

// resume keeps the discovered members of a new group. Newcomers wait for the next
// step, where one that the data path refuses cannot fail a start or a reload.
func (g *group) resume(p plan, known *memory) {
	if g.config.Endpoints == nil {
		return
	}
	if endpoints, ok := known.endpoints[*g.config.Endpoints]; ok {
		g.found.endpoints = endpoints
	}
	held := g.addresses(func(pool.Member) bool { return true })
	fit, _ := p.vet(g, held)
	g.enlist(slices.DeleteFunc(fit, func(e kube.Endpoint) bool { return !held[e.Address] }))
}

// discover makes the members follow the last good membership, and reports whether
// they may have changed.
func (c *controller) discover(g *group, now time.Time) bool {
	if g.config.Endpoints == nil {
		return false
	}
	found := &g.found
	if endpoints, ok := c.memory.endpoints[*g.config.Endpoints]; ok && !slices.Equal(endpoints, found.endpoints) {
		found.endpoints, found.settled = endpoints, time.Time{}
		if len(endpoints) == 0 {
			c.log.Warn("the Service has no endpoints left", "pool", g.config.Name)
		}
	}
	if !found.settled.IsZero() && (len(found.leftOut) == 0 || now.Sub(found.settled) < admissionRetry) {
		return false
	}

	before, current := found.trouble(), g.addresses(func(m pool.Member) bool { return !m.Removed })
	var fit, staying, newcomers []kube.Endpoint
	fit, found.leftOut = c.vet(g, current)
	for _, e := range fit {
		if current[e.Address] {
			staying = append(staying, e)
		} else {
			newcomers = append(newcomers, e)
		}
	}
	g.enlist(staying)
	c.admit(g, staying, newcomers, now)
	found.settled = now
	if trouble := found.trouble(); trouble != before && len(found.leftOut) > 0 && found.err == nil {
		c.log.Warn("cannot use every discovered backend", "pool", g.config.Name, "error", trouble)
	}
	return true
}

// admit adds to the discovered members all the newcomers that the data path takes,
// and returns the result. The data path refuses a plan whole, so halving finds the
// ones to blame, which would otherwise hold up every later change of state.
func (c *controller) admit(g *group, members, newcomers []kube.Endpoint, now time.Time) []kube.Endpoint {
	if len(newcomers) == 0 {
		return members
	}
	all, before := slices.Concat(members, newcomers), *g
	g.enlist(all)
	g.decide(nil, c.traffic, now)
	err := c.tiers.path.Apply(c.forL4(c.tiers.proxy.Serve))
	if err == nil {
		return all
	}
	*g = before
	if len(newcomers) == 1 || c.applyErr != nil {
		for _, e := range newcomers {
			g.found.leftOut[e.Address] = err
		}
		return members
	}
	half := len(newcomers) / 2
	return c.admit(g, c.admit(g, members, newcomers[:half], now), newcomers[half:], now)
}

// enlist makes endpoints the discovered members. Any that were before stay as
// removed ones. It writes to no slice or map that g had.
func (g *group) enlist(endpoints []kube.Endpoint) {
	old, static := g.members, len(g.config.Backends)
	g.members, g.lingering = slices.Clone(old[:static]), maps.Clone(g.lingering)
	taken, leaving := map[string]bool{}, map[netip.AddrPort]pool.Member{}
	for _, m := range g.members {
		taken[m.Name] = true
	}
	for _, m := range old[static:] {
		leaving[m.Address] = m
	}
	// In the order of the addresses, every node gives a shared name to the same one.
	for _, e := range slices.SortedFunc(slices.Values(endpoints), func(a, b kube.Endpoint) int { return a.Address.Compare(b.Address) }) {
		m := pool.Member{Name: e.Name, Address: e.Address, Weight: 1, Discovered: true, Listing: e.Listing, Adopt: leaving[e.Address].Adopt}
		for taken[m.Name] {
			m.Name, m.Alias = m.Name+"@"+m.Address.String(), e.Name
		}
		g.members, taken[m.Name] = append(g.members, m), true
		delete(leaving, e.Address)
	}
	for _, m := range old[static:] {
		if _, ok := leaving[m.Address]; !ok {
			continue
		}
		g.keep(m).Adopt = m.Adopt
		for _, s := range g.services {
			if !m.Removed {
				g.lingering[target{s.Name, m.Address}] = true
			}
		}
	}
}

// addresses returns those of the members that meet a condition.
func (g *group) addresses(meets func(pool.Member) bool) map[netip.AddrPort]bool {
	set := map[netip.AddrPort]bool{}
	for _, m := range g.members {
		if meets(m) {
			set[m.Address] = true
		}
	}
	return set
}
