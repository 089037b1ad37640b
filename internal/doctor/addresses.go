package doctor

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/pkg/l4"
)

// As lbd itself asks, before it adds an address.
const (
	askRounds = 3
	askWait   = 100 * time.Millisecond
)

// claim is another host's answer for one of lbd's addresses.
type claim struct {
	addr netip.Addr
	by   net.HardwareAddr
}

// checkAddresses finds the other hosts that answer for a listen or source address.
func checkAddresses(_ context.Context, e *exam) (found []finding) {
	byLink := map[string][]netip.Addr{}
	for _, addr := range slices.SortedFunc(maps.Keys(e.placement.Homes), netip.Addr.Compare) {
		byLink[e.placement.Homes[addr]] = append(byLink[e.placement.Homes[addr]], addr)
	}
	return slices.Concat(each(slices.Sorted(maps.Keys(byLink)), func(name string) []finding {
		if link := e.network.named(name); link != nil {
			return e.checkAddressesOn(link.Attrs(), byLink[name])
		}
		return nil
	})...)
}

func (e *exam) checkAddressesOn(link *netlink.LinkAttrs, addrs []netip.Addr) (found []finding) {
	var names []string
	for _, addr := range addrs {
		names = append(names, addr.String())
		switch r := e.network.routeTo(addr); {
		case r.broadcast:
			found = append(found, problem("it is the broadcast address of a network on %s", r.link.Name).about(addr.String()).fixedBy("Choose a host's address."))
		case isEthernet(link) || r.local:
		case len(e.checkLinkTo(addr)) > 0:
			found = append(found, unchecked("the link to its network is down").about(addr.String()))
		default:
			found = append(found, warning("no Ethernet interface leads to its network, so lbd puts it on %s and cannot announce it", link.Name).
				about(addr.String()).fixedBy("Choose an address in one of this node's networks, or route this one here."))
		}
	}
	switch {
	case !isEthernet(link):
		return orElse(found, fine("%s on %s", list(names), link.Name))
	case len(lacking(capNetRaw)) > 0:
		return append(found, unchecked("to ask whether another host has %s, %s", list(names), needsRoot))
	}
	claims, err := e.askWhoHas(link, addrs)
	if err != nil {
		return append(found, unchecked("cannot ask on %s who has %s: %v", link.Name, list(names), err))
	}
	for _, c := range claims {
		found = append(found, e.explainClaim(c))
	}
	return orElse(found, fine("no other host on %s answers for %s", link.Name, list(names)))
}

func (e *exam) askWhoHas(link *netlink.LinkAttrs, addrs []netip.Addr) (claims []claim, err error) {
	w, err := openWire(link.Index, 0)
	if err != nil {
		return nil, err
	}
	defer w.close()
	seen := map[string]bool{}
	for range askRounds {
		for _, addr := range addrs {
			if err := w.send(whoHas(link.HardwareAddr, addr)); err != nil {
				return nil, err
			}
		}
		err := w.listen(askWait, func(f frame) bool {
			c := claim{f.claimed(), f.peer}
			if key := fmt.Sprint(c.addr, c.by); slices.Contains(addrs, c.addr) && !e.network.ownsMAC(c.by) && !seen[key] {
				claims, seen[key] = append(claims, c), true
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return claims, nil
}

func (e *exam) explainClaim(c claim) finding {
	holder := "the host at " + c.by.String()
	for _, b := range e.backends() {
		if b.route.gateway.IsValid() || !slices.Equal(b.mac, c.by) {
			continue
		}
		if holder = b.label(); !e.forwardsTo(b, l4.DSR) {
			continue
		}
		f := problem("it answers %s for %v, and so takes clients past lbd", resolution(c.addr), c.addr).about(holder)
		if c.addr.Is4() {
			return f.fixedBy("With the address on lo alone, run on the backend:", quietARP)
		}
		return f.fixedBy(fmt.Sprintf("On the backend, keep %v on lo and on no other interface.", c.addr))
	}
	return problem("it answers %s for %v", resolution(c.addr), c.addr).about(holder).
		fixedBy("Stop what holds the address there, such as keepalived or another lbd, or choose another address.")
}
