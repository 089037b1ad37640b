package daemon

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// admissionRetry is the time between tries of the endpoints that were left out.
const admissionRetry = 10 * time.Second

// discovery is how a group stands with its EndpointSlices.
type discovery struct {
	// endpoints is what the group goes by: the last good membership, or for want
	// of one the backends that were in service.
	endpoints []model.Endpoint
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
	fit, _ := p.vet(g, held, limit.Targets) // the room concerns only newcomers
	g.enlist(slices.DeleteFunc(fit, func(e model.Endpoint) bool { return !held[e.Address] }))
}

// discover makes the members of groups follow their last good memberships, and
// reports whether any may have changed.
func (c *controller) discover(groups []*group, now time.Time) bool {
	due := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return !c.rediscovers(g, now) })
	if len(due) == 0 {
		return false
	}
	troubles, admitted, spare := make([]string, len(due)), map[*group][]model.Endpoint{}, c.spareTargets()
	var newcomers []newcomer
	for i, g := range due {
		troubles[i] = g.found.trouble()
		current := g.addresses(func(m pool.Member) bool { return !m.Removed })
		var fit []model.Endpoint
		fit, g.found.leftOut = c.vet(g, current, spare)
		for _, e := range fit {
			if current[e.Address] {
				admitted[g] = append(admitted[g], e)
			} else {
				newcomers, spare = append(newcomers, newcomer{g, e}), spare-g.frontends()
			}
		}
		g.enlist(admitted[g])
	}
	c.admit(admitted, newcomers, now)
	for i, g := range due {
		g.found.settled = now
		if trouble := g.found.trouble(); trouble != troubles[i] && len(g.found.leftOut) > 0 && g.found.err == nil {
			c.log.Warn("cannot use every discovered backend", "pool", g.config.Name, "error", trouble)
		}
	}
	return true
}

// rediscovers takes in a group's last good membership, and reports whether that is
// news, or it is time to try again the endpoints that were left out.
func (c *controller) rediscovers(g *group, now time.Time) bool {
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
	return found.settled.IsZero() || len(found.leftOut) > 0 && now.Sub(found.settled) >= admissionRetry
}

// newcomer is an endpoint that is fit to join a group.
type newcomer struct {
	group *group
	model.Endpoint
}

// admit adds to each group's admitted endpoints all the newcomers that the data path
// takes. That refuses a plan whole, so halving finds the ones to blame, which would
// otherwise hold up every later change of state.
func (c *controller) admit(admitted map[*group][]model.Endpoint, newcomers []newcomer, now time.Time) {
	if len(newcomers) == 0 {
		return
	}
	tried, before := map[*group][]model.Endpoint{}, map[*group]group{}
	for _, n := range newcomers {
		if tried[n.group] == nil {
			tried[n.group], before[n.group] = slices.Clone(admitted[n.group]), *n.group
		}
		tried[n.group] = append(tried[n.group], n.Endpoint)
	}
	for g, endpoints := range tried {
		g.enlist(endpoints)
		g.decide(nil, c.traffic, now)
	}
	err := c.tiers.path.Apply(c.forL4(c.tiers.proxy.Start))
	if err == nil {
		maps.Copy(admitted, tried)
		return
	}
	for g, was := range before {
		*g = was
	}
	if len(newcomers) == 1 || c.applyErr != nil {
		for _, n := range newcomers {
			n.group.found.leftOut[n.Address] = err
		}
		return
	}
	half := len(newcomers) / 2
	c.admit(admitted, newcomers[:half], now)
	c.admit(admitted, newcomers[half:], now)
}

// enlist makes endpoints the discovered members. Any that were before stay as
// removed ones. It writes to no slice or map that g had.
func (g *group) enlist(endpoints []model.Endpoint) {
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
	for _, e := range slices.SortedFunc(slices.Values(endpoints), func(a, b model.Endpoint) int { return a.Address.Compare(b.Address) }) {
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
		name := m.Name
		for taken[name] {
			name += "@" + m.Address.String()
		}
		taken[name] = true
		g.members = append(g.members, pool.Member{Name: name, Address: m.Address, Removed: true, Discovered: m.Discovered, Adopt: m.Adopt})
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
