package daemon

import (
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

// backendReach says whether probes from this node's own address get to any other host's backend.
type backendReach int

const (
	// reachUnknown means that nothing is probed, that verdicts are still due, or that lbd could not probe.
	reachUnknown backendReach = iota
	// reachSome means that a backend has lately accepted or refused a probe's connection.
	reachSome
	// reachNone means that the latest probes of every backend of every pool got no such answer.
	reachNone
)

// lostProbes is how many probes in a row must miss a backend before it is out of reach.
const lostProbes = 2

// reachability records whether the probes from the node's own address get to one backend.
type reachability struct {
	// local is set if the backend is on this node, where an answer says nothing of the network.
	local bool
	// reached and unsent are when the latest probe with that result started.
	reached, unsent time.Time
	// missed counts the later probes that nothing answered.
	missed int
}

func newReachability(backend netip.Addr) *reachability {
	local, _ := probe.IsLocal(backend) // most backends are not
	return &reachability{local: local}
}

func (r *reachability) observe(p pool.Probe) {
	switch {
	case p.Started.Before(r.reached) || p.Started.Before(r.unsent):
	case p.Outcome == pool.Unsent:
		r.unsent, r.missed = p.Started, 0
	case p.Reached:
		r.reached, r.missed = p.Started, 0
	case p.Outcome != pool.Pending:
		r.missed++
	}
}

func (r *reachability) reach(h model.Health, now time.Time) backendReach {
	switch {
	case r.missed >= lostProbes:
		return reachNone
	case now.Sub(r.reached) <= (lostProbes+1)*h.Interval+h.Timeout:
		return reachSome // the probes that would show otherwise have not yet timed out
	}
	return reachUnknown
}

// reach sums up the probes of all pools. The caller holds c.mu.
func (c *controller) reach(now time.Time) backendReach {
	c.probes.mu.Lock()
	defer c.probes.mu.Unlock()
	seen := map[backendReach]bool{}
	for key, r := range c.probes.reachability {
		if g := c.groups.byName[key.pool]; g != nil && !r.local {
			reach := r.reach(g.config.Health, now)
			if reach == reachSome {
				return reachSome
			}
			seen[reach] = true
		}
	}
	if seen[reachNone] && !seen[reachUnknown] {
		return reachNone
	}
	return reachUnknown
}
