package daemon

import (
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// knowsMembers is false while the API has never said who belongs to the pool. Any guest may then.
func (c *controller) knowsMembers(g *group) bool {
	if g.config.Endpoints == nil {
		return true
	}
	_, known := c.memory.endpoints[*g.config.Endpoints]
	return known
}

// adoptGuests makes removed members of the backends that only a peer's flows name, so
// that they are probed and shown, and have a drain clock. It reports whether there were any.
func (g *group) adoptGuests(r reading, now time.Time) (adopted bool) {
	indexed := sync.OnceValue(g.indexMembers)
	for _, b := range r.guests {
		key := target{b.Service, b.Address}
		// The reading may be older than a reload or a discovery that made it a member.
		if b.Connections == 0 || g.lingering[key] || !g.heldFor(b.Service) || indexed().hasCurrent(b.Address) {
			continue
		}
		guest := pool.Member{Name: b.Address.String(), Address: b.Address}
		indexed().keepWith(guest, pool.Record{State: pool.Draining, Since: now, Guest: true})
		g.lingering[key], adopted = true, true
	}
	return adopted
}

// heldFor reports whether the L4 tier holds the pool for the service of that name.
func (g *group) heldFor(service string) bool {
	return slices.ContainsFunc(g.services, func(s model.Service) bool { return s.Name == service })
}
