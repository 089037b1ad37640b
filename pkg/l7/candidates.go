package l7

import (
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

// movable is load that rebalancing can move: a pinned client or a watch. move needs the lock of its
// owner, and does nothing if the client or watch has ended since it was found.
type movable interface {
	owner() *worker
	move(reason GoAwayReason)
}

// candidates holds what could be moved off each backend, at one moment. Each list is in random
// order, so that busy and idle clients are moved alike.
type candidates map[loadKey][]movable

// loadKey is one kind of load on one backend.
type loadKey struct {
	backend *backend
	by      loadKind
}

// scope says whether a service's load of some kind may be moved.
type scope func(s *service, by loadKind) bool

// resumableWatch is a watch that is fit to resume, on a server that is old enough.
type resumableWatch struct {
	watch    *openWatch
	position watch.Position
}

// findCandidates finds the pinned clients, the watches that would resume without a relist, and all watches
// of the backends that are leaving. Clients in going are treated as if they had been sent a GOAWAY already.
func (p *Proxy) findCandidates(within scope, going map[movable]bool, now time.Time) candidates {
	found, resumable := candidates{}, map[*backend][]resumableWatch{}
	newest := map[string]watch.Position{}
	for _, w := range p.workers {
		w.Do(func() {
			found.addClients(w, within)
			for v := range w.watches {
				b, c := v.attempt.backend, v.attempt.exchange.client
				position, resumes := v.Position(now)
				if merged := newest[b.pool]; resumes {
					merged.Merge(position)
					newest[b.pool] = merged
				}
				switch {
				case v.ending != "" || !within(c.service, watches):
				case b.leaving && v.Endable(now) && p.plan.hasRoom(v.attempt.exchange.destination):
					found.add(b, watches, v)
				case resumes && (!c.staysPinned() || going[c]):
					resumable[b] = append(resumable[b], resumableWatch{v, position})
				}
			}
		})
	}

	for name, pool := range p.plan.pools {
		pool.timeline.Mark(newest[name])
		for _, from := range pool.endpoints {
			found.addResumable(pool, from, resumable[from.backend])
		}
	}
	return found
}

func (c candidates) add(b *backend, by loadKind, m movable) {
	c[loadKey{b, by}] = append(c[loadKey{b, by}], m)
}

func (c candidates) addClients(w *worker, within scope) {
	for client := range w.clients {
		if client.staysPinned() && within(client.service, pinnedClients) {
			for _, pinned := range client.pins {
				c.add(pinned.backend, pinnedClients, client)
			}
		}
	}
}

// addResumable adds the watches whose resource version all other endpoints know, since the client
// may resume on any of them.
func (c candidates) addResumable(p *pool, from *endpoint, resumable []resumableWatch) {
	starts := map[watch.Custom]time.Time{}
	for _, s := range resumable {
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

// latestStart returns the time since which every other endpoint has followed a resource in etcd.
// It is zero if one of them may not have begun to.
func (p *pool) latestStart(custom watch.Custom, but *endpoint) (latest time.Time) {
	for _, t := range p.endpoints {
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

// hasRoom reports whether a watch that is moved off this destination would find a backend when it resumes.
func (p *plan) hasRoom(l destination) bool {
	return !p.destinations[l] || p.pools[l.Value().pool].takesWork()
}
