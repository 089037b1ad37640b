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
	for _, g := range c.allGroups() {
		current := slices.DeleteFunc(slices.Clone(g.snapshot.Backends), func(b pool.Backend) bool { return b.Removed })
		state.Pools[g.config.Name] = asBequeathed(current)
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

func asBequeathed(backends []pool.Backend) []handover.Backend {
	var all []handover.Backend
	for _, b := range backends {
		all = append(all, handover.Backend{Address: b.Address, Note: encodeNote(b.Name, b.Record), Weight: b.EffectiveWeight})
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

// seed gives a new group what was known of the pool of its name.
func (b bequest) seed(g *group, now time.Time) {
	for _, known := range b.Pools[g.config.Name] {
		name, record := decodeNote(asHeld(known), now)
		was := pool.Member{Name: name, Address: known.Address, Discovered: record.Discovered}
		configured := slices.ContainsFunc(g.members, func(m pool.Member) bool { return m.Address == was.Address })
		if !configured && (!was.Discovered || !g.discovers()) {
			continue
		}
		if mayStandIn(record) {
			g.standIn(was)
		}
		g.keepWith(was, record)
	}
}
