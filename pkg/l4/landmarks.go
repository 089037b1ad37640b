package l4

import (
	"maps"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
)

// landmarks is what was last seen of the interfaces and next hops in use. Traffic
// stalls when they change, and no counter shows it, so the log does.
type landmarks struct {
	down map[int]bool
	// macs keeps each through the time in which it is being resolved anew.
	macs map[netview.Hop]netview.MAC
}

func (b *Balancer) remark() {
	b.remarkOnLinks()
	b.remarkOnNeighbours()
}

func (b *Balancer) remarkOnLinks() {
	down := map[int]bool{}
	look := func(index int) {
		if link, ok := b.network.links[index]; ok {
			down[index] = !link.Up || link.NoCarrier
		}
	}
	for _, index := range b.addresses.owned {
		look(index)
	}
	if b.kernel != nil {
		for _, port := range b.kernel.ports {
			look(port.link)
		}
	}
	for index, is := range down {
		switch was, link := b.landmarks.down[index], b.network.links[index]; {
		case is && !was:
			b.opts.Logger.Warn("interface is down; its connections are kept", "interface", link.Name, "enabled", link.Up)
		case was && !is:
			b.opts.Logger.Info("interface is up again", "interface", link.Name)
		}
	}
	b.landmarks.down = down
}

func (b *Balancer) remarkOnNeighbours() {
	n, l := b.network, &b.landmarks
	if l.macs == nil {
		l.macs = map[netview.Hop]netview.MAC{}
	}
	maps.DeleteFunc(l.macs, func(hop netview.Hop, _ netview.MAC) bool { return !n.wanted[hop] })
	for hop := range n.wanted {
		neighbour, ok := n.neighbours[hop]
		if !ok {
			continue
		}
		if was, seen := l.macs[hop]; seen && was != neighbour.MAC {
			b.opts.Logger.Info("a next hop has a new MAC address",
				"address", hop.Address, "interface", n.links[hop.Link].Name, "from", was.String(), "to", neighbour.MAC.String())
		}
		l.macs[hop] = neighbour.MAC
	}
}
