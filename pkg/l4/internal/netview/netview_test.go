package netview

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

const patience = 10 * time.Second

var ip, prefix = netip.MustParseAddr, netip.MustParsePrefix

// network is a node at .1 and a peer at .2 on one segment.
type network struct {
	node    *lab.Host
	eth0    netlink.Link
	index   int
	peerMAC MAC
}

// onNode runs test inside the node of a new network.
func onNode(t *testing.T, test func(network)) {
	t.Helper()
	l := labtest.New(t)
	n, peer, lan := network{node: l.Host("node")}, l.Host("peer"), l.Segment("lan")
	lan.Join(n.node, "eth0", "10.0.0.1/24", "fd00::1/64")
	lan.Join(peer, "eth0", "10.0.0.2/24", "fd00::2/64")
	must(t, peer.Do(func() error {
		n.peerMAC = MAC(linkNamed(t, "eth0").Attrs().HardwareAddr)
		return nil
	}))
	must(t, n.node.Do(func() error {
		n.eth0 = linkNamed(t, "eth0")
		n.index = n.eth0.Attrs().Index
		test(n)
		return nil
	}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func linkNamed(t *testing.T, name string) netlink.Link {
	t.Helper()
	link, err := netlink.LinkByName(name)
	must(t, err)
	return link
}

func cidr(s string) *net.IPNet {
	_, network, _ := net.ParseCIDR(s)
	return network
}

func TestLinks(t *testing.T) {
	onNode(t, func(n network) {
		must(t, netlink.LinkSetMTU(n.eth0, 1400))
		must(t, netlink.LinkSetDown(linkNamed(t, "lo")))
		links, err := Links()
		must(t, err)
		for _, want := range []Link{
			{Index: 1, Name: "lo", MTU: 65536, Kind: "device"},
			{Index: n.index, Name: "eth0", MAC: MAC(n.eth0.Attrs().HardwareAddr), MTU: 1400, Kind: "veth", Ethernet: true, Up: true},
		} {
			if links[want.Index] != want {
				t.Errorf("%+v lacks %+v", links, want)
			}
		}
	})
}

// Not every kernel can make VLAN devices, so these are described by hand.
func TestOnlyLocal8021QDevicesHaveAParent(t *testing.T) {
	here, elsewhere := netlink.LinkAttrs{ParentIndex: 2, NetNsID: -1}, netlink.LinkAttrs{ParentIndex: 2, NetNsID: 0}
	for name, c := range map[string]struct {
		link   netlink.Link
		parent int
		vlan   uint16
	}{
		"802.1Q":           {&netlink.Vlan{LinkAttrs: here, VlanId: 7, VlanProtocol: netlink.VLAN_PROTOCOL_8021Q}, 2, 7},
		"802.1ad":          {&netlink.Vlan{LinkAttrs: here, VlanId: 7, VlanProtocol: netlink.VLAN_PROTOCOL_8021AD}, 0, 0},
		"parent elsewhere": {&netlink.Vlan{LinkAttrs: elsewhere, VlanId: 7, VlanProtocol: netlink.VLAN_PROTOCOL_8021Q}, 0, 0},
		"veth":             {&netlink.Veth{LinkAttrs: here}, 0, 0},
	} {
		if got := newLink(c.link); got.Parent != c.parent || got.VLAN != c.vlan {
			t.Errorf("%s: parent %d and tag %d, want %d and %d", name, got.Parent, got.VLAN, c.parent, c.vlan)
		}
	}
}

func TestEphemeralPorts(t *testing.T) {
	onNode(t, func(n network) {
		n.node.Sysctl("net/ipv4/ip_local_port_range", "40000 50001")
		if first, last, err := EphemeralPorts(); first != 40000 || last != 50001 || err != nil {
			t.Errorf("got %d, %d, %v", first, last, err)
		}
	})
}
