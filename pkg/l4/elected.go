package l4

import (
	"cmp"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

// Holding says which of the [VIPElected] addresses a node holds.
type Holding int

// The ways to hold them. HoldCurrent and HoldUnanswered are for a node that does not know the election's result. It
// asks its neighbours by ARP or NDP about once a second, and gives up each address for which another host answers.
const (
	// HoldCurrent keeps the addresses that the node has, and adds none. It applies until the first call of [Balancer.Hold].
	HoldCurrent Holding = iota
	// HoldUnanswered also adds the addresses for which no host answers.
	HoldUnanswered
	// HoldAll holds every address, and announces an address again if another host claims it.
	HoldAll
	// HoldNone removes the addresses.
	HoldNone
)

// electedAnnouncements is how often a new elected address is announced, a second apart. That outlasts leaseTime, for which
// the kernel of a holder whose process was killed still answers, so that no client is left with that node's MAC.
const electedAnnouncements = int(leaseTime/time.Second) + 2

// electedAddress is the state of an address under VIPElected.
type electedAddress struct {
	// home is the link to the address's network, or lo. link is the link that has the address, or zero.
	home, link int
	// lastOnLink is the last home other than lo. A link that is set down loses its routes, and is then no longer home.
	lastOnLink int
	// announcementsLeft counts down from electedAnnouncements. nextAnnouncement is when the next one is due.
	announcementsLeft int
	nextAnnouncement  time.Time
}

// electedAddresses is the state of the addresses under VIPElected. They always have a lifetime, so that
// a node whose process has stopped does not answer beside the next holder for good.
type electedAddresses struct {
	holding Holding
	all     map[netip.Addr]*electedAddress
	renewed time.Time
	// linkDown is set while the link of an address is down. It is read without the Balancer's lock.
	linkDown atomic.Bool
	// denied is set once an address has been refused for lack of privileges, which a process cannot gain. It needs no lock either.
	denied atomic.Bool
	// changed wakes [Balancer.watchRivals] when holding changes.
	changed chan struct{}
}

// Hold sets which of the [VIPElected] addresses this node holds. They are added with a lifetime of 10 s, renewed, and
// announced by ARP or NDP. After [Balancer.Close] they are left to expire, and a Balancer that starts within those
// 10 s keeps them. While a Balancer is suspended, or has applied nothing, the call takes effect later.
func (b *Balancer) Hold(holding Holding) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := &b.addresses.elected
	if e.holding == holding {
		return
	}
	e.holding = holding
	sleep.Wake(e.changed)
	if holding == HoldAll {
		// Another node may have announced them meanwhile.
		for _, state := range e.all {
			state.announcementsLeft = electedAnnouncements
		}
	}
	if b.applied && b.writable() == nil {
		b.report("hold addresses", b.holdElected(nil))
	}
}

// CanHold reports whether the process may add the [VIPElected] addresses, and whether the links to their networks were up and
// had a carrier within the last second. It never blocks.
func (b *Balancer) CanHold() bool {
	e := &b.addresses.elected
	return !e.linkDown.Load() && !e.denied.Load()
}

// checkPrivilege refuses the frontends whose addresses are to be added later, if the process may not do that. They would
// otherwise count as served while nothing answers. A required service under [VIPRouted] is left to [Balancer.Attract].
func (a *addresses) checkPrivilege(n *network, frontends []*frontend) error {
	if vip.Permitted() {
		return nil
	}
	var errs []error
	for _, f := range frontends {
		s, addr := &f.service, f.Address.Addr()
		leased := n.held[addr].Lifetime > 0 && n.held[addr].Lifetime <= leaseTime // An earlier process added it, and it needs renewing.
		if (s.VIP == VIPElected || s.VIP == VIPRouted && s.Optional) && (leased || !n.pathTo(addr, netip.Addr{}).Local) {
			a.elected.denied.Store(true)
			errs = append(errs, s.errorf("adding %v to this node needs CAP_NET_ADMIN and CAP_NET_RAW, which lbd lacks", addr))
		}
	}
	return errors.Join(errs...)
}

// holdElected adds, renews, removes and announces the elected addresses. answered holds the result of a probe that
// has just ended, if any: whether another host answers for each address that was asked about.
func (b *Balancer) holdElected(answered map[netip.Addr]bool) error {
	e, modes := &b.addresses.elected, modesOf(b.frontends)
	for addr, mode := range modes {
		if mode == VIPElected && !addr.IsLoopback() && e.all[addr] == nil {
			e.all[addr] = &electedAddress{}
		}
	}
	if len(e.all) == 0 {
		e.linkDown.Store(false)
		return nil
	}
	present, err := vip.List()
	if err != nil {
		return err
	}
	foreign := e.locate(b.network, present)
	renew := time.Since(e.renewed) >= renewAfter
	if renew {
		e.renewed = time.Now()
	}
	var errs []error
	for addr, state := range e.all {
		rival, asked := answered[addr]
		wanted := e.holding == HoldAll || e.holding != HoldNone && !rival && (state.link != 0 || asked && e.holding == HoldUnanswered)
		errs = append(errs, state.put(addr, wanted && modes[addr] == VIPElected && !foreign[addr], renew))
		if modes[addr] != VIPElected {
			delete(e.all, addr) // If it could not be removed, it expires.
		}
	}
	return cmp.Or(cmp.Or(errs...), e.announce())
}

// locate records where each address belongs, and where it is. It returns those that another program has put on the node, which are left alone.
func (e *electedAddresses) locate(n *network, present []vip.Address) (foreign map[netip.Addr]bool) {
	linkDown := false
	for addr, state := range e.all {
		state.home, state.link = loopback, 0
		if link, onLink := n.linkTowards(addr); onLink {
			state.home, state.lastOnLink = link, link
		}
		if link, exists := n.links[state.lastOnLink]; exists && (!link.Up || link.NoCarrier) {
			linkDown = true
		}
	}
	e.linkDown.Store(linkDown)
	foreign = map[netip.Addr]bool{}
	for _, p := range present {
		switch state := e.all[p.Addr]; {
		case state == nil:
		case p.Lifetime > 0 && p.Lifetime <= leaseTime:
			state.link = p.Link
		default:
			// kube-proxy's IPVS mode keeps Services' addresses on a dummy link, which does not make the node their holder.
			foreign[p.Addr] = foreign[p.Addr] || p.Link == state.home
		}
	}
	return foreign
}

// put adds the address to its home link if it is wanted, and removes it from any other.
func (s *electedAddress) put(addr netip.Addr, wanted, renew bool) error {
	if s.link != 0 && (!wanted || s.link != s.home) {
		if err := vip.Remove(s.link, addr); err != nil {
			return err
		}
		s.link = 0
	}
	if !wanted || s.link != 0 && !renew {
		return nil
	}
	if err := vip.Add(s.home, addr, leaseTime); err != nil {
		return err
	}
	if s.link == 0 {
		s.link, s.announcementsLeft, s.nextAnnouncement = s.home, electedAnnouncements, time.Time{}
	}
	return nil
}

// announce sends the announcements that are due.
func (e *electedAddresses) announce() (err error) {
	now, byLink := time.Now(), map[int][]netip.Addr{}
	for addr, state := range e.all {
		if state.link != 0 && state.announcementsLeft > 0 && !now.Before(state.nextAnnouncement) {
			byLink[state.link] = append(byLink[state.link], addr)
			state.announcementsLeft--
			state.nextAnnouncement = now.Add(upkeepInterval * 9 / 10)
		}
	}
	for link, addrs := range byLink {
		if failure := vip.Announce(link, addrs...); !isLinkDown(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// renewElected gives the elected addresses their whole lifetime, for the next process to take them over in.
func (b *Balancer) renewElected() {
	if b.applied && b.writable() == nil {
		b.addresses.elected.renewed = time.Time{}
		b.report("renew addresses", b.holdElected(nil))
	}
}

// isLinkDown reports whether a packet could not be sent because its link is down or gone.
func isLinkDown(err error) bool {
	return errors.Is(err, unix.ENETDOWN) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO)
}
