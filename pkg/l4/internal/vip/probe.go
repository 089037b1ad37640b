package vip

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
)

// RFC 5227 would wait for seconds, but on a switched network a host that is
// there answers within milliseconds.
const (
	probeRounds = 3
	probeWait   = 100 * time.Millisecond
)

// Probe asks the link's neighbours about all of addrs at once, by ARP or NDP. It returns a conflict
// for each address for which another host answers. It takes about 0.3 s, or no time if there are no
// addresses or the link is not Ethernet.
func Probe(link int, addrs []netip.Addr) (conflicts map[netip.Addr]error, _ error) {
	if len(addrs) == 0 {
		return nil, nil
	}
	owners := make(map[netip.Addr]netview.MAC, len(addrs))
	for _, addr := range addrs {
		owners[addr] = netview.MAC{}
	}
	if err := onSegment(link, func(s *segment) error { return s.probe(owners) }); err != nil {
		return nil, fmt.Errorf("check that %s is free on %s: %w%s", addrs[0], LinkName(link), err, hint(err))
	}
	conflicts = map[netip.Addr]error{}
	for _, addr := range addrs {
		if mac := owners[addr]; mac != (netview.MAC{}) {
			conflicts[addr] = conflict(link, addr, mac)
		}
	}
	return conflicts, nil
}

func (s *segment) probe(owners map[netip.Addr]netview.MAC) error {
	if err := s.listen(); err != nil {
		return err
	}
	for range probeRounds {
		for addr, mac := range owners {
			// Answered addresses are skipped, which makes room for answers that overflowed the
			// socket in the last round.
			if mac != (netview.MAC{}) {
				continue
			}
			if err := s.send(probeMessage(s.link.MAC, addr)); err != nil {
				return err
			}
		}
		if err := s.collect(owners); err != nil {
			return err
		}
	}
	return nil
}

func conflict(link int, addr netip.Addr, mac netview.MAC) error {
	backendFix := "keep the address on its lo alone"
	if addr.Is4() {
		backendFix = "set net.ipv4.conf.all.arp_ignore=1 and arp_announce=2 there"
	}
	return fmt.Errorf("address %s is in use on %s: the host at %s answers for it; choose another or, if that is a dsr backend, %s",
		addr, LinkName(link), mac, backendFix)
}

// Announce tells the link's neighbours, once, that addrs are now at this node,
// by gratuitous ARP or an overriding neighbour advertisement. A call takes some
// milliseconds however many it announces. Only Ethernet links need it.
func Announce(link int, addrs ...netip.Addr) error {
	if len(addrs) == 0 {
		return nil
	}
	err := onSegment(link, func(s *segment) error {
		for _, addr := range addrs {
			if err := s.send(announcement(s.link.MAC, addr)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("announce %s on %s: %w%s", addrs[0], LinkName(link), err, hint(err))
	}
	return nil
}
