package l4

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

const (
	// Under HookUserspace nothing serves an address once the process is gone, and
	// nothing records it. It gets a lifetime instead, so that it goes by itself.
	leaseTime  = 10 * time.Second
	renewAfter = leaseTime / 3

	// An announcement can be lost, so it is repeated at the next upkeeps.
	announcements = 3
)

// addresses puts listen and source addresses on the node, and removes only those
// that it put there.
type addresses struct {
	log      *slog.Logger
	owned    map[netip.Addr]int // to the link
	record   func(addr netip.Addr, link int) error
	lifetime time.Duration
	renewed  time.Time
	untold   map[netip.Addr]int // to the announcements left
	toldAt   map[netip.Addr]netview.MAC
	routed   routedAddresses
}

func newAddresses(k *kernel, log *slog.Logger) (*addresses, error) {
	a := &addresses{log: log, owned: map[netip.Addr]int{}, untold: map[netip.Addr]int{}, toldAt: map[netip.Addr]netview.MAC{}}
	a.routed = routedAddresses{ours: map[netip.Addr]bool{}, foreign: map[netip.Addr]bool{}}
	if k == nil {
		a.lifetime, a.record = leaseTime, func(netip.Addr, int) error { return nil }
		return a, nil
	}
	var err error
	a.record = k.maps.RecordAddress
	a.owned, err = k.maps.Addresses()
	return a, err
}

// claim adds those of wanted that the node lacks, unless another host answers for
// one. The function that it returns takes them off again.
func (a *addresses) claim(n *network, wanted map[netip.Addr]bool) (func() error, error) {
	var added []netip.Addr
	undo := func() error {
		var errs []error
		for _, addr := range added {
			errs = append(errs, a.remove(addr))
		}
		return errors.Join(errs...)
	}

	missing := map[int][]netip.Addr{}
	for addr := range wanted {
		if held := n.held[addr]; held.Lifetime > 0 && held.Lifetime <= a.lifetime && !a.routed.ours[addr] {
			a.owned[addr] = held.Link // a killed process left it
		}
		link, ok := a.linkToAddTo(n, addr)
		if !ok {
			continue
		}
		if netview.IsBroadcast(addr) {
			return undo, fmt.Errorf("%v is the broadcast address of one of this node's networks; choose a host's address", addr)
		}
		missing[link] = append(missing[link], addr)
	}
	for link, addrs := range missing {
		if err := vip.Probe(link, addrs); err != nil {
			return undo, explainAdding(addrs[0], err)
		}
	}
	for link, addrs := range missing {
		for _, addr := range addrs {
			added = append(added, addr)
			if err := a.add(n, addr, link); err != nil {
				return undo, explainAdding(addr, err)
			}
		}
	}
	a.noteMACs(n, wanted)
	return undo, nil
}

// noteMACs has each address announced that this process has not yet announced with
// the MAC of its link: new ones, adopted ones, and those whose link took another.
func (a *addresses) noteMACs(n *network, wanted map[netip.Addr]bool) {
	for addr, index := range a.owned {
		if link := n.links[index]; wanted[addr] && link.Ethernet && link.MAC != a.toldAt[addr] {
			a.untold[addr], a.toldAt[addr] = announcements, link.MAC
		}
	}
}

func explainAdding(addr netip.Addr, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%v is not an address of this node, and adding it needs CAP_NET_ADMIN and CAP_NET_RAW; run lbd as root, or listen on an address that the node has", addr)
	}
	return err
}

// linkToAddTo returns false if addr is already where it belongs. That is on the
// link to its network, or on lo while there is none.
func (a *addresses) linkToAddTo(n *network, addr netip.Addr) (int, bool) {
	home, onLink := n.homeOf(addr)
	held, isHeld := n.held[addr]
	_, isOwned := a.owned[addr]

	switch {
	case isHeld && held.Lifetime > 0 && (isOwned && a.lifetime == 0 || !isOwned && a.routed.ours[addr]):
		return cmp.Or(home, loopback), true // it was routed
	case isHeld && isOwned && !onLink && addr.Is6() && !n.links[held.Link].Up:
		return loopback, held.Link != loopback // unlike IPv4, it is of no use on a link that is down
	case isHeld && isOwned:
		return home, onLink && home != held.Link
	case isHeld || n.pathTo(addr, netip.Addr{}).Local:
		return 0, false
	}
	return cmp.Or(home, loopback), true
}

func (a *addresses) add(n *network, addr netip.Addr, link int) error {
	if err := a.remove(addr); err != nil {
		return err
	}
	// Recorded first: after a crash, a record without its address does no harm.
	if err := a.record(addr, link); err != nil {
		return fmt.Errorf("record address %v: %w", addr, err)
	}
	if err := vip.Add(link, addr, a.lifetime); err != nil {
		return errors.Join(err, a.record(addr, 0))
	}
	a.owned[addr] = link
	a.log.Info("added address", "address", addr, "interface", n.links[link].Name)
	return nil
}

func (a *addresses) remove(addr netip.Addr) error {
	link, ok := a.owned[addr]
	if !ok {
		return nil
	}
	if err := vip.Remove(link, addr); err != nil {
		return err
	}
	a.forget(addr)
	return a.record(addr, 0)
}

func (a *addresses) forget(addr netip.Addr) {
	delete(a.owned, addr)
	delete(a.untold, addr)
	delete(a.toldAt, addr)
}

func (a *addresses) ownsOtherThan(keep map[netip.Addr]bool) bool {
	for addr := range a.owned {
		if !keep[addr] {
			return true
		}
	}
	return false
}

// release removes all but keep.
func (a *addresses) release(keep map[netip.Addr]bool) error {
	var errs []error
	for addr := range a.owned {
		if !keep[addr] {
			errs = append(errs, a.remove(addr))
		}
	}
	return errors.Join(errs...)
}

func (a *addresses) renew() error {
	if time.Since(a.renewed) < renewAfter {
		return nil
	}
	return a.renewNow()
}

func (a *addresses) renewNow() error {
	if a.lifetime == 0 {
		return nil
	}
	a.renewed = time.Now()
	var errs []error
	for addr, link := range a.owned {
		errs = append(errs, vip.Add(link, addr, a.lifetime))
	}
	return errors.Join(errs...)
}

// announce tells the neighbours of the addresses that came, or moved, lately.
func (a *addresses) announce() {
	byLink := map[int][]netip.Addr{}
	for addr := range a.untold {
		byLink[a.owned[addr]] = append(byLink[a.owned[addr]], addr)
	}
	for link, addrs := range byLink {
		err := vip.Announce(link, addrs...)
		if errors.Is(err, unix.ENETDOWN) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO) {
			continue // they are told once the link is back, or the addresses are on another
		}
		if err != nil {
			a.log.Warn("cannot announce addresses", "addresses", addrs, "error", err)
		}
		for _, addr := range addrs {
			if a.untold[addr]--; a.untold[addr] == 0 {
				delete(a.untold, addr)
			}
		}
	}
}
