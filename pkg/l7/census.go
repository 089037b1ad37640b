package l7

import (
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

// movable is a pinned client or a watch. Its home's lock guards move, which does
// nothing if it has ended since it was found.
type movable interface {
	home() *worker
	move(reason GoAwayReason)
}

// census is what could be moved off each backend, at one moment. It is in no
// order, so that busy and idle clients move alike.
type census map[burden][]movable

// burden is one kind of load on one backend.
type burden struct {
	backend *backend
	by      measure
}

// scope says whether a service's load of some kind may be moved.
type scope func(s *service, by measure) bool

// sighting is a watch that is fit to resume, on a server that is old enough.
type sighting struct {
	watch    *watched
	position watch.Position
}

// takeCensus finds the pinned clients, the watches that would resume without a
// relist, and all watches of the backends that are leaving. It takes the clients
// in going to have been told to.
func (p *Proxy) takeCensus(within scope, going map[movable]bool, now time.Time) census {
	found, sightings := census{}, map[*backend][]sighting{}
	newest := map[string]watch.Position{}
	for _, w := range p.workers {
		w.Do(func() {
			found.addClients(w, within)
			for v := range w.watches {
				b, c := v.try.backend, v.try.exchange.client
				position, resumes := v.Position(now)
				if merged := newest[b.pool]; resumes {
					merged.Merge(position)
					newest[b.pool] = merged
				}
				switch {
				case v.ending != "" || !within(c.service, watches):
				case b.leaving && v.Endable(now) && p.plan.hasRoom(v.try.exchange.leg):
					found.add(b, watches, v)
				case resumes && (!c.staysPinned() || going[c]):
					sightings[b] = append(sightings[b], sighting{v, position})
				}
			}
		})
	}

	for name, pool := range p.plan.pools {
		pool.timeline.Mark(newest[name])
		for _, from := range pool.targets {
			found.addResumable(pool, from, sightings[from.backend])
		}
	}
	return found
}

func (c census) add(b *backend, by measure, m movable) {
	c[burden{b, by}] = append(c[burden{b, by}], m)
}

func (c census) addClients(w *worker, within scope) {
	for client := range w.clients {
		if client.staysPinned() && within(client.service, pinnedClients) {
			for _, pinned := range client.pins {
				c.add(pinned.backend, pinnedClients, client)
			}
		}
	}
}

// addResumable adds the watches whose position all other targets know, since a
// successor may go to any of them.
func (c census) addResumable(p *pool, from *target, sightings []sighting) {
	starts := map[watch.Custom]time.Time{}
	for _, s := range sightings {
		start, ok := starts[s.watch.custom]
		if !ok {
			start = p.latestStart(s.watch.custom, from)
			starts[s.watch.custom] = start
		}
		if !start.IsZero() && p.timeline.Known(s.position, start) {
			c.add(from.backend, watches, s.watch)
		}
	}
}

// latestStart returns the time by which all targets but one followed a resource.
// It is zero if one of them may still not.
func (p *pool) latestStart(custom watch.Custom, but *target) (latest time.Time) {
	for _, t := range p.targets {
		switch since, known := t.follows(custom); {
		case t == but:
		case !known:
			return time.Time{}
		case since.After(latest):
			latest = since
		}
	}
	return latest
}

// hasRoom reports whether a request that once took a leg would be served now.
func (p *plan) hasRoom(l leg) bool { return !p.legs[l] || p.pools[l.Value().pool].takesWork() }
