package l4

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	datapath "github.com/lbd/lbd/pkg/maps"
)

// guestGrace is how long a guest may wait for its first flow, and how long one
// that was turned away is not considered again.
const guestGrace = 5 * time.Second

// guest is a backend that only another node knows, such as one that left the config
// before this node started, and still drains. Its connections may come here too.
type guest struct {
	service string
	address netip.AddrPort
}

// withGuests adds the guests to their services, with no weight.
func withGuests(services []Service, guests map[guest]time.Time) []Service {
	services = slices.Clone(services)
	for _, g := range slices.SortedFunc(maps.Keys(guests), func(a, b guest) int { return a.address.Compare(b.address) }) {
		s := &services[indexOf(services, g.service)]
		s.Backends = append(slices.Clip(s.Backends), Backend{Address: g.address})
	}
	return services
}

func indexOf(services []Service, name string) int {
	return slices.IndexFunc(services, func(s Service) bool { return s.Name == name })
}

// guestsOf returns those that are still guests once services are in force. The caller holds mu.
func (b *Balancer) guestsOf(services []Service) map[guest]time.Time {
	guests := maps.Clone(b.guests)
	maps.DeleteFunc(guests, func(g guest, _ time.Time) bool {
		i := indexOf(services, g.service)
		return i < 0 || slices.ContainsFunc(services[i].Backends, func(b Backend) bool { return b.Address == g.address })
	})
	return guests
}

// admit makes guests of the targets whose listen address is one of this node's. The caller holds mu.
func (b *Balancer) admit(targets map[datapath.TargetKey]bool) {
	for key := range targets {
		i := slices.IndexFunc(b.frontends, func(f *frontend) bool { return f.Listener == key.Listener })
		if i < 0 {
			continue
		}
		service := b.frontends[i].service
		g := guest{service.Name, key.Backend}
		if _, refused := b.turnedAway[g]; refused || slices.ContainsFunc(service.Backends, func(b Backend) bool { return b.Address == g.address }) {
			continue
		}

		guests := maps.Clone(b.guests)
		guests[g] = time.Now()
		_, err := completeServices(withGuests(b.services, guests), b.opts.Hook)
		if err == nil {
			err = b.apply(b.services, guests)
		}
		if err != nil {
			b.turnedAway[g] = time.Now()
			b.report(fmt.Sprintf("copy the flows to %v, which only a peer knows", g.address), err)
		}
	}
}

// dismissGuests forgets those that have no connection left. The caller holds mu.
func (b *Balancer) dismissGuests() error {
	maps.DeleteFunc(b.turnedAway, func(_ guest, at time.Time) bool { return time.Since(at) > guestGrace })
	guests := maps.Clone(b.guests)
	maps.DeleteFunc(guests, func(g guest, since time.Time) bool {
		return time.Since(since) > guestGrace && b.load(b.frontendsOf(g.service), g.address) == 0
	})
	if len(guests) == len(b.guests) {
		return nil
	}
	return b.apply(b.services, guests)
}
