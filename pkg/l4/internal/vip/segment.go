package vip

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/sockopt"
	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/wire"
)

// sendTimeout limits the wait for a link whose transmit queue is stalled.
const sendTimeout = time.Second

// claimFilter passes only untagged ARP and neighbour advertisements, so that
// the traffic of a busy link cannot crowd out an answer.
var claimFilter = []bpf.Instruction{
	bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
	bpf.JumpIf{Val: 0, SkipFalse: 8},
	bpf.LoadExtension{Num: bpf.ExtProto},
	bpf.JumpIf{Val: unix.ETH_P_ARP, SkipTrue: 5},
	bpf.JumpIf{Val: unix.ETH_P_IPV6, SkipFalse: 5},
	bpf.LoadAbsolute{Off: ipv6NextHeader, Size: 1},
	bpf.JumpIf{Val: unix.IPPROTO_ICMPV6, SkipFalse: 3},
	bpf.LoadAbsolute{Off: icmpType, Size: 1},
	bpf.JumpIf{Val: neighbourAdvertisement, SkipFalse: 1},
	bpf.RetConstant{Val: advertLen},
	bpf.RetConstant{Val: 0},
}

// segment is a packet socket on an Ethernet link. It works below IP, and so
// needs no usable address on the link.
type segment struct {
	link netview.Link
	// ownMACs holds the MAC addresses of all the node's links, since several of them may be on this
	// segment.
	ownMACs map[netview.MAC]bool
	conn    *socket.Conn
}

// onSegment calls use with a packet socket on the link. It does nothing if the link is not Ethernet, since ARP and NDP do not apply.
func onSegment(link int, use func(*segment) error) error {
	links, err := netview.Links()
	if err != nil {
		return err
	}
	device, exists := links[link]
	if !exists {
		return unix.ENODEV
	}
	if !device.Ethernet {
		return nil
	}
	s := &segment{link: device, ownMACs: make(map[netview.MAC]bool)}
	for _, l := range links {
		s.ownMACs[l.MAC] = true
	}
	if s.conn, err = socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "packet socket", nil); err != nil {
		return err
	}
	defer s.conn.Close()
	return use(s)
}

// listen starts to receive ARP packets and neighbour advertisements.
func (s *segment) listen() error {
	if err := descriptor.With(s.conn, func(fd int) error { return sockopt.AttachFilter(fd, claimFilter) }); err != nil {
		return err
	}
	return s.conn.Bind(&unix.SockaddrLinklayer{Ifindex: s.link.Index, Protocol: wire.NetworkOrder(unix.ETH_P_ALL)})
}

func (s *segment) send(m message) error {
	ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
	defer cancel()
	to := &unix.SockaddrLinklayer{Ifindex: s.link.Index, Protocol: wire.NetworkOrder(m.etherType), Halen: uint8(len(m.to))}
	copy(to.Addr[:], m.to[:])
	err := s.conn.Sendto(ctx, m.packet, 0, to)
	if errors.Is(err, unix.ENOBUFS) {
		return nil // Treat a drop in the driver like a loss on the wire.
	}
	return err
}

// collect records, for probeWait, the MAC address that claims each key of owners. It ignores the
// node's own claims.
func (s *segment) collect(owners map[netip.Addr]netview.MAC) error {
	ctx, cancel := context.WithTimeout(context.Background(), probeWait)
	defer cancel()
	var packet [advertLen]byte
	for {
		n, from, err := s.conn.Recvfrom(ctx, packet[:], 0)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
		sender, ok := from.(*unix.SockaddrLinklayer)
		if !ok || sender.Pkttype == unix.PACKET_OUTGOING {
			continue
		}
		addr, mac := claimedAddress(wire.NetworkOrder(sender.Protocol), packet[:n]), netview.MAC(sender.Addr[:])
		if _, wanted := owners[addr]; wanted && !s.ownMACs[mac] {
			owners[addr] = mac
		}
	}
}

// RFC 5227 would wait for seconds, but on a switched network a live host answers within milliseconds.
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

// Announce tells the link's neighbours, once, that addrs are now at this node, by gratuitous ARP or an overriding neighbour
// advertisement. A call takes a few milliseconds, whatever the number of addresses. It does nothing unless the link is Ethernet.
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
