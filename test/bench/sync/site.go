package main

import (
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/pkg/l4"
)

// Each node has its own copy of the site, with nothing behind its link.
const (
	siteLink     = "site"
	backendCount = 100
)

var (
	nodeMAC    = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	gatewayMAC = net.HardwareAddr{2, 0, 0, 0, 0, 2}

	nodeAddress = netip.MustParseAddr("10.0.0.1")
	gateway     = netip.MustParseAddr("10.0.0.2")
	vip         = netip.MustParseAddrPort("10.0.0.3:443")
	clients     = netip.MustParsePrefix("198.18.0.0/16")
)

func backend(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(100 + i)}), vip.Port())
}

// client returns a different address and port for every i.
func client(i int) netip.AddrPort {
	addr := clients.Addr().As4()
	addr[2], addr[3] = byte(i>>8), byte(i)
	return netip.AddrPortFrom(netip.AddrFrom4(addr), uint16(1024+i>>16))
}

func service(forward l4.Forward) l4.Service {
	s := l4.Service{Name: "bench", Forward: forward, Listen: []netip.AddrPort{vip}}
	for i := range backendCount {
		s.Backends = append(s.Backends, l4.Backend{Address: backend(i), Weight: 1})
	}
	return s
}

func addSite() error {
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: siteLink, HardwareAddr: nodeMAC}, PeerName: "site-peer"}
	if err := netlink.LinkAdd(link); err != nil {
		return err
	}
	addNeighbour := func(addr netip.Addr, mac net.HardwareAddr) error {
		return netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Index, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: mac})
	}
	peer := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link.PeerName}}
	errs := []error{
		netlink.LinkSetARPOff(peer), // or it would answer for the node's own addresses
		netlink.LinkSetUp(peer),
		netlink.LinkSetUp(link),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(nodeAddress, 24)}),
		addNeighbour(gateway, gatewayMAC),
		netlink.RouteAdd(&netlink.Route{LinkIndex: link.Index, Dst: ipNet(clients.Addr(), clients.Bits()), Gw: gateway.AsSlice()}),
	}
	for i := range backendCount {
		errs = append(errs, addNeighbour(backend(i).Addr(), net.HardwareAddr{2, 0, 0, 0, 1, byte(i)}))
	}
	return errors.Join(errs...)
}

func ipNet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, 32)}
}
