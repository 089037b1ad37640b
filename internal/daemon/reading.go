package daemon

import (
	"net/netip"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// reading is both tiers' counters at one moment.
type reading struct {
	l4 l4.Stats
	l7 l7.Stats
	// forwarded and proxied index their Backends.
	forwarded map[target]l4.BackendStats
	proxied   map[member]l7.BackendStats
	// guests holds those of forwarded that only a peer knows.
	guests []l4.BackendStats
	// fromNode holds those of forwarded that their service's sources do not apply to.
	fromNode map[target]bool
}

func newReading(path l4.Stats, proxy l7.Stats) reading {
	r := reading{
		l4: path, l7: proxy, fromNode: map[target]bool{},
		forwarded: make(map[target]l4.BackendStats, len(path.Backends)), proxied: make(map[member]l7.BackendStats, len(proxy.Backends)),
	}
	for _, b := range path.Backends {
		r.forwarded[target{b.Service, b.Address}] = b
		if b.FromNode {
			r.fromNode[target{b.Service, b.Address}] = true
		}
		if b.Guest {
			r.guests = append(r.guests, b)
		}
	}
	for _, b := range proxy.Backends {
		r.proxied[member{b.Pool, b.Address}] = b
	}
	return r
}

// carried returns a member's traffic in both tiers, summed over services.
func (g *group) carried(address netip.AddrPort, r reading) admin.Traffic {
	var sum admin.Traffic
	for _, s := range g.services {
		addL4(&sum, r.forwarded[target{s.Name, address}])
	}
	for _, connections := range r.proxied[member{g.config.Name, address}].Connections {
		addL7(&sum, connections)
	}
	return sum
}

func addL4(sum *admin.Traffic, b l4.BackendStats) {
	sum.Connections += b.Connections
	sum.Proxied += b.Proxied
	sum.Copies += b.Copies
	sum.Opened += b.Opened
	sum.Packets += b.Packets
	sum.Bytes += b.Bytes
	sum.Refused += b.Refused
	sum.Unanswered += b.Unanswered
	sum.PortsExhausted += b.PortsExhausted
}

func addL7(sum *admin.Traffic, connections int) {
	sum.Connections += connections
	sum.Proxied += connections
	sum.L7 += connections
}
