package l4

import (
	"fmt"
	stdmaps "maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/pkg/maps"
)

const (
	// guestGrace is how long a guest may wait for its first flow, and how long one
	// that was turned away is not considered again.
	guestGrace = 5 * time.Second
	// maxAdmissions bounds the Applies that one frame of records causes.
	maxAdmissions = 16
)

// guest is a backend that only another node knows, such as one that left the config
// before this node started, and still drains. Its connections may come here too.
type guest struct {
	service string
	address netip.AddrPort
}

// withGuests adds the guests to their services, with no weight.
func withGuests(services []Service, guests map[guest]time.Time) []Service {
	services = slices.Clone(services)
	byService := map[string][]Backend{}
	for _, g := range slices.SortedFunc(stdmaps.Keys(guests), func(a, b guest) int { return a.address.Compare(b.address) }) {
		byService[g.service] = append(byService[g.service], Backend{Address: g.address})
	}
	for i, s := range services {
		services[i].Backends = append(slices.Clip(s.Backends), byService[s.Name]...)
	}
	return services
}

// guestsOf returns those that are still guests once services are in force. The caller holds mu.
func (b *Balancer) guestsOf(services []Service) map[guest]time.Time {
	guests := stdmaps.Clone(b.guests)
	stdmaps.DeleteFunc(guests, func(g guest, _ time.Time) bool {
		i := slices.IndexFunc(services, func(s Service) bool { return s.Name == g.service })
		return i < 0 || services[i].has(g.address)
	})
	return guests
}

// admit makes guests of the targets whose listen address is one of this node's. The caller holds mu.
func (b *Balancer) admit(targets map[maps.TargetKey]bool) {
	newcomers := map[guest]bool{}
	for _, f := range b.frontends {
		for key := range targets {
			g := guest{f.service.Name, key.Backend}
			if _, refused := b.turnedAway[g]; key.Listener == f.Listener && !refused && !f.service.has(key.Backend) {
				newcomers[g] = true
			}
		}
	}

	// An Apply is refused whole, so halving finds those to blame. The lock is held meanwhile.
	var cause error
	var refused []guest
	pending := [][]guest{slices.Collect(stdmaps.Keys(newcomers))}
	for tries := 0; len(newcomers) > 0 && len(pending) > 0; tries++ {
		group := pending[0]
		pending = pending[1:]
		if tries >= maxAdmissions {
			refused = append(refused, group...)
		} else if err := b.admitAll(group); err != nil && len(group) > 1 {
			cause, pending = err, append(pending, group[:len(group)/2], group[len(group)/2:])
		} else if err != nil {
			cause, refused = err, append(refused, group...)
		}
	}
	for _, g := range refused {
		b.turnedAway[g] = time.Now()
	}
	if len(refused) > 0 {
		b.report(fmt.Sprintf("copy the flows to %d backends that only a peer knows", len(refused)), cause)
	}
}

func (b *Balancer) admitAll(newcomers []guest) error {
	guests := stdmaps.Clone(b.guests)
	for _, g := range newcomers {
		guests[g] = time.Now()
	}
	if _, err := completeServices(withGuests(b.services, guests), b.opts.Hook); err != nil {
		return err
	}
	return b.apply(b.services, guests)
}

func (s Service) has(backend netip.AddrPort) bool {
	return slices.ContainsFunc(s.Backends, func(b Backend) bool { return b.Address == backend })
}

// dismissGuests forgets those that have no connection left. The caller holds mu.
func (b *Balancer) dismissGuests() error {
	stdmaps.DeleteFunc(b.turnedAway, func(_ guest, at time.Time) bool { return time.Since(at) > guestGrace })
	guests := stdmaps.Clone(b.guests)
	stdmaps.DeleteFunc(guests, func(g guest, since time.Time) bool {
		return time.Since(since) > guestGrace && b.load(b.frontendsOf(g.service), g.address) == 0
	})
	if len(guests) == len(b.guests) {
		return nil
	}
	return b.apply(b.services, guests)
}
