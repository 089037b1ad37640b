package vip

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/wire"
)

const (
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136

	// Offsets in an ARP packet.
	arpSenderAddress = 14
	arpLen           = 28
	// Offsets in an IPv6 packet that holds a neighbour advertisement.
	ipv6NextHeader = 6
	icmpType       = 40
	advertTarget   = 48
	advertLen      = 64
)

// message is an Ethernet frame without its source address, which the kernel adds.
type message struct {
	to        netview.MAC
	etherType uint16
	packet    []byte
}

// probeMessage asks who holds addr. It has no source address, so it changes no neighbour's cache
// (RFC 5227 section 2.1.1, RFC 4862 section 5.4.2).
func probeMessage(own netview.MAC, addr netip.Addr) message {
	if addr.Is4() {
		return arpRequest(own, netip.IPv4Unspecified(), addr)
	}
	a := addr.As16()
	solicitedNode := netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: a[13], 14: a[14], 15: a[15]})
	header := []byte{0: neighbourSolicitation, 7: 0}
	return multicast(netip.IPv6Unspecified(), solicitedNode, slices.Concat(header, a[:]))
}

// announcement builds a gratuitous ARP or an unsolicited neighbour advertisement that maps addr to the MAC own
// (RFC 5227 section 2.3, RFC 4861 section 7.2.6).
func announcement(own netview.MAC, addr netip.Addr) message {
	if addr.Is4() {
		return arpRequest(own, addr, addr)
	}
	const flagOverride, optionTargetMAC, optionLen = 0x20, 2, 1
	header := []byte{0: neighbourAdvertisement, 4: flagOverride, 7: 0}
	advert := slices.Concat(header, addr.AsSlice(), []byte{optionTargetMAC, optionLen}, own[:])
	return multicast(addr, netip.IPv6LinkLocalAllNodes(), advert)
}

func arpRequest(own netview.MAC, sender, target netip.Addr) message {
	header := []byte{
		0x00, 0x01, 0x08, 0x00, // Ethernet and IPv4,
		6, 4, // the lengths of their addresses,
		0x00, 0x01, // request.
	}
	var unknown netview.MAC
	return message{
		to:        netview.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
		etherType: unix.ETH_P_ARP,
		packet:    slices.Concat(header, own[:], sender.AsSlice(), unknown[:], target.AsSlice()),
	}
}

func multicast(src, group netip.Addr, icmp []byte) message {
	g := group.As16()
	return message{
		to:        netview.MAC{0x33, 0x33, g[12], g[13], g[14], g[15]},
		etherType: unix.ETH_P_IPV6,
		packet:    wire.NeighbourDiscovery(src, group, icmp),
	}
}

// claimedAddress returns the address that the sender of an ARP packet or of a
// neighbour advertisement says is its own, or zero if the packet is cut short.
func claimedAddress(etherType uint16, packet []byte) netip.Addr {
	switch {
	case etherType == unix.ETH_P_ARP && len(packet) >= arpLen:
		return netip.AddrFrom4([4]byte(packet[arpSenderAddress:]))
	case etherType == unix.ETH_P_IPV6 && len(packet) >= advertLen:
		return netip.AddrFrom16([16]byte(packet[advertTarget:]))
	}
	return netip.Addr{}
}
