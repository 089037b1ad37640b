package l4

import (
	"maps"
	"time"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
)

// resolveTimeout is how long a next hop may ignore ARP or NDP before it counts as no route. Linux
// tells its own sockets after as long, but drops the data path's packets without a word.
const resolveTimeout = 3 * time.Second

// unresolved is a next hop that has not answered since a time.
type unresolved struct {
	since    time.Time
	timedOut bool
}

// followUnresolved takes the route from the backends whose next hop has stopped answering.
// [Balancer.followNeighbours] gives it back with the first answer.
func (b *Balancer) followUnresolved() error {
	k, n := b.kernel, b.network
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
	return k.program(n, b.frontends)
}

func (k *kernel) isUnreachable(n *network, hop netview.Hop) bool {
	_, resolved := n.neighbours[hop]
	return !resolved && k.unresolved[hop].timedOut
}
