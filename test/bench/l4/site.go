package main

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	backendCount = 100
	servicePort  = 443
)

var (
	nodeMAC    = [6]byte{2, 0, 0, 0, 0, 1}
	gatewayMAC = [6]byte{2, 0, 0, 0, 0, 2}
)

// site is the network of one target. Each has its own number, so that all can be set up at once.
// Site n has the node, a gateway, the VIP and the backends in 10.n.0.0/24, and
// clients behind the gateway in (16+n).0.0.0/8.
type site struct {
	number uint8
	family
	hook hook
}

func (s site) host(n byte) [4]byte { return [4]byte{10, s.number, 0, n} }
func (s site) node() [4]byte       { return s.host(1) }
func (s site) gateway() [4]byte    { return s.host(2) }
func (s site) clientNet() [4]byte  { return [4]byte{16 + s.number} }
func (s site) vip() endpoint       { return endpoint{s.host(3), servicePort} }
func (s site) linkName() string    { return fmt.Sprintf("bench%d", s.number) }

func (s site) backend(i int) endpoint { return endpoint{s.host(byte(100 + i)), servicePort} }

// client returns a different endpoint for every i. An odd multiplier permutes
// the integers, and scatters those that are close.
func (s site) client(i uint32) endpoint {
	x := i * 2654435761
	return endpoint{[4]byte{s.clientNet()[0], byte(x >> 16), byte(x >> 8), byte(x)}, 32768 + uint16(x>>24)}
}

// addLink makes the site's veth, with its routes and permanent neighbours.
// Nothing is behind it: a test run sends no packet.
func (s site) addLink() (netlink.Link, error) {
	link := &netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: s.linkName(), HardwareAddr: nodeMAC[:]},
		PeerName:  s.linkName() + "-peer",
	}
	if err := netlink.LinkAdd(link); err != nil {
		return nil, fmt.Errorf("add veth %s: %w", link.Name, err)
	}
	peer, gateway := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link.PeerName}}, s.gateway()
	errs := []error{
		netlink.LinkSetARPOff(peer), // or it would answer for the node's own addresses
		netlink.LinkSetUp(peer),
		netlink.LinkSetUp(link),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: s.subnet(s.node(), 8), Flags: unix.IFA_F_NODAD}),
		s.addNeighbour(link, gateway, gatewayMAC),
		netlink.RouteAdd(&netlink.Route{LinkIndex: link.Index, Dst: s.subnet(s.clientNet(), 24), Gw: s.addr(gateway).AsSlice()}),
	}
	for i := range backendCount {
		errs = append(errs, s.addNeighbour(link, s.backend(i).addr, [6]byte{2, 0, 0, 0, 1, byte(i)}))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("configure %s: %w", link.Name, err)
	}
	return link, nil
}

func (s site) addNeighbour(link netlink.Link, host [4]byte, mac [6]byte) error {
	return netlink.NeighSet(&netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: s.addr(host).AsSlice(), HardwareAddr: mac[:],
	})
}
