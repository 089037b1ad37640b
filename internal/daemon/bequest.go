package daemon

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/handover"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// bequest is what the old process of a handover knew of the backends. Unlike the
// pinned notes, it covers every hook and every pool. The zero value knows nothing.
type bequest struct{ handover.State }

// bequeath describes the backends as they stand.
func (c *controller) bequeath() handover.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := handover.State{Ready: c.ready(), Ingresses: len(c.ingress.groups.list) > 0, Pools: map[string][]handover.Backend{}}
	inUse := map[member]bool{}
	for _, b := range c.tiers.proxy.Stats().Backends {
		inUse[member{b.Pool, b.Address}] = b.Requests > 0
	}
	for _, g := range c.allGroups() {
		state.Pools[g.config.Name] = g.asBequeathed(inUse)
	}
	for _, s := range c.config.Services {
		var held []handover.Backend
		for _, b := range c.held[s.Name].forL4(s.Name) {
			held = append(held, handover.Backend{Address: b.Address, Note: b.Note, Weight: b.Weight})
		}
		for _, listen := range s.Listen {
			state.Listeners = append(state.Listeners, handover.Listener{Protocol: string(s.Protocol), Address: listen, Backends: held})
		}
	}
	return state
}

func (g *group) asBequeathed(inUse map[member]bool) []handover.Backend {
	var all []handover.Backend
	for _, b := range g.snapshot.Backends {
		if used := inUse[member{g.config.Name, b.Address}]; used || !b.Removed {
			all = append(all, handover.Backend{Address: b.Address, Note: encodeNote(b.Name, b.Record), Weight: b.EffectiveWeight, InUse: used})
		}
	}
	return all
}

func asHeld(b handover.Backend) l4.Backend {
	return l4.Backend{Address: b.Address, Note: b.Note, Weight: b.Weight}
}

// over returns the data path as the old process left it.
func (b bequest) over(path dataPath) dataPath { return bequeathedPath{path, b.Listeners} }

type bequeathedPath struct {
	dataPath
	listeners []handover.Listener
}

func (p bequeathedPath) Backends(protocol l4.Protocol, listen netip.AddrPort) []l4.Backend {
	i := slices.IndexFunc(p.listeners, func(l handover.Listener) bool { return l.Protocol == string(protocol) && l.Address == listen })
	if i < 0 {
		return p.dataPath.Backends(protocol, listen)
	}
	var held []l4.Backend
	for _, b := range p.listeners[i].Backends {
		held = append(held, asHeld(b))
	}
	return held
}

// seed gives a new group what was known of the pool of its name. A backend that has left
// the pool stays as a removed member while an old process uses it.
func (b bequest) seed(g *group, now time.Time) {
	backends := b.Pools[g.config.Name]
	if len(backends) == 0 {
		return
	}
	members := g.indexMembers()
	for _, known := range backends {
		name, record := decodeNote(asHeld(known), now)
		was := pool.Member{Name: name, Address: known.Address, Discovered: record.Discovered}
		_, configured := members.byAddress[was.Address]
		current := configured || was.Discovered && g.discovers()
		if !current && !known.InUse {
			continue
		}
		if current && mayStandIn(record) {
			members.standIn(was)
		}
		members.keepWith(was, record)
	}
}
