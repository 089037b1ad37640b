package l4_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

// The test network. This process is the node, which does not route.
//
//	front: node (eth0), router, client, one, two
//	back:  node (eth1), router, three
//	wan:   router, far
type network struct {
	lab         *lab.Lab
	front, back *lab.Segment
	// cables holds the link of each machine's eth0.
	cables map[*machine]*lab.Link

	node, router, client, one, two, three, far *machine
}

type subnet int

const (
	front subnet = iota + 1
	back
	wan
)

// place is an address in each family.
type place struct {
	subnet subnet
	host   int
}

var (
	natVIP = place{front, 100}
	// dsrVIP is on the loopback devices of one, two and three.
	dsrVIP     = place{front, 101}
	spareVIP   = place{front, 120}
	nodeAtBack = place{back, 1}
)

type family string

const (
	ipv4 family = "ipv4"
	ipv6 family = "ipv6"
)

var families = []family{ipv4, ipv6}

func (p place) in(f family) netip.Addr {
	if f == ipv4 {
		return netip.MustParseAddr(fmt.Sprintf("10.%d.0.%d", p.subnet, p.host))
	}
	return netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", p.subnet, p.host))
}

func (p place) at(f family, port uint16) netip.AddrPort { return netip.AddrPortFrom(p.in(f), port) }

func (p place) addrs() []netip.Addr { return []netip.Addr{p.in(ipv4), p.in(ipv6)} }

func (p place) both(port uint16) []netip.AddrPort {
	return []netip.AddrPort{p.at(ipv4, port), p.at(ipv6, port)}
}

func (p place) prefixes() []string {
	return []string{p.in(ipv4).String() + "/24", p.in(ipv6).String() + "/64"}
}

func addrPorts(literals ...string) (all []netip.AddrPort) {
	for _, literal := range literals {
		all = append(all, netip.MustParseAddrPort(literal))
	}
	return all
}

func whole(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// machine is a host, and the addresses of its eth0.
type machine struct {
	*lab.Host
	place
}

func newNetwork(t *testing.T, options ...lab.Option) *network {
	l := labtest.New(t, options...)
	n := &network{lab: l, front: l.Segment("front"), back: l.Segment("back"), cables: map[*machine]*lab.Link{}}
	wide := l.Segment("wan")
	segments := map[subnet]*lab.Segment{front: n.front, back: n.back, wan: wide}

	n.router = &machine{l.Router("router"), place{front, 254}}
	for i, s := range []subnet{front, back, wan} {
		segments[s].Join(n.router.Host, fmt.Sprint("eth", i), place{s, 254}.prefixes()...)
	}
	join := func(h *lab.Host, p place) *machine {
		m := &machine{h, p}
		n.cables[m] = segments[p.subnet].Join(h, "eth0", p.prefixes()...)
		m.routeVia(place{p.subnet, 254})
		return m
	}
	n.node = join(l.Current("node"), place{front, 1})
	n.back.Join(n.node.Host, "eth1", nodeAtBack.prefixes()...)
	n.client, n.far = join(l.Host("client"), place{front, 2}), join(l.Host("far"), place{wan, 2})
	n.one, n.two = join(l.Host("one"), place{front, 11}), join(l.Host("two"), place{front, 12})
	n.three = join(l.Host("three"), place{back, 13})

	for _, m := range []*machine{n.one, n.two, n.three} {
		for _, addr := range dsrVIP.addrs() {
			m.HoldVIP(addr.String())
		}
	}
	must(t, l.Err())
	return n
}

func (m *machine) routeVia(gateway place) {
	m.AddRoute("0.0.0.0/0", gateway.in(ipv4).String())
	m.AddRoute("::/0", gateway.in(ipv6).String())
}

// withLink runs f in the machine, on one of its interfaces.
func (m *machine) withLink(t *testing.T, name string, f func(netlink.Link) error) {
	t.Helper()
	must(t, m.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return f(link)
	}))
}

func (m *machine) mac(t *testing.T) (mac net.HardwareAddr) {
	t.Helper()
	m.withLink(t, "eth0", func(link netlink.Link) error {
		mac = link.Attrs().HardwareAddr
		return nil
	})
	return mac
}

func unusedMAC(n byte) net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 0, n} }

func (m *machine) setMAC(t *testing.T, mac net.HardwareAddr) {
	t.Helper()
	m.withLink(t, "eth0", func(link netlink.Link) error { return netlink.LinkSetHardwareAddr(link, mac) })
}

func (m *machine) routeTo(t *testing.T, addr netip.Addr) netlink.Route {
	t.Helper()
	var routes []netlink.Route
	must(t, m.Do(func() (err error) {
		routes, err = netlink.RouteGet(addr.AsSlice())
		return err
	}))
	return routes[0]
}

// holder returns the name of the node's interface that has addr, or "".
func holder(t *testing.T, addr netip.Addr) string {
	t.Helper()
	links, err := net.Interfaces()
	must(t, err)
	for _, link := range links {
		held, err := link.Addrs()
		must(t, err)
		for _, a := range held {
			if a.(*net.IPNet).IP.Equal(addr.AsSlice()) {
				return link.Name
			}
		}
	}
	return ""
}

func expectHolder(t *testing.T, p place, want string) {
	t.Helper()
	for _, addr := range p.addrs() {
		if got := holder(t, addr); got != want {
			t.Errorf("%v is on %q, want %q", addr, got, want)
		}
	}
}
