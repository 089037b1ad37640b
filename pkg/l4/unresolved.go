package l4

import (
	"maps"
	"time"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
)

// resolveTimeout is how long a next hop may ignore ARP or NDP before it counts as unreachable.
// Linux gives its own sockets an error after the same time, but silently drops the data path's
// packets.
const resolveTimeout = 3 * time.Second

// unresolved records since when a next hop has not answered.
type unresolved struct {
	since    time.Time
	timedOut bool
}

// followUnresolved marks the backends whose next hop has stopped answering as having no route.
// [kernelForwarder.followNeighbours] restores the route at the first answer.
func (k *kernelForwarder) followUnresolved(n *network, frontends []*frontend) error {
	silent := func(hop netview.Hop) bool {
		_, resolved := n.neighbours[hop]
		return n.wanted[hop] && !resolved
	}
	maps.DeleteFunc(k.unresolved, func(hop netview.Hop, _ unresolved) bool { return !silent(hop) })

	changed := false
	for hop := range n.wanted {
		switch state, known := k.unresolved[hop]; {
		case !known && silent(hop) && netview.Unanswered(hop):
			k.unresolved[hop] = unresolved{since: time.Now()}
		case known && !state.timedOut && time.Since(state.since) >= resolveTimeout:
			k.unresolved[hop], changed = unresolved{state.since, true}, true
		}
	}
	if !changed {
		return nil
	}
	return k.program(n, frontends)
}

func (k *kernelForwarder) isUnreachable(n *network, hop netview.Hop) bool {
	_, resolved := n.neighbours[hop]
	return !resolved && k.unresolved[hop].timedOut
}
