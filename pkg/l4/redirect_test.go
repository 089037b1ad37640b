package l4_test

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/netdev"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	jumboMTU     = 9000
	redirectNote = `"using tc in place of XDP redirects" to=`
)

// plug connects a new machine with a server to a new interface of the node.
func (r *rig) plug(t *testing.T, name string, s subnet, mtu int) (*machine, *lab.Link) {
	t.Helper()
	m, segment := &machine{r.lab.Host(name), place{s, 2}}, r.lab.Segment(name)
	segment.Join(m.Host, "eth0", m.prefixes()...).SetMTU(mtu)
	cable := segment.Join(r.node.Host, name, place{s, 1}.prefixes()...)
	cable.SetMTU(mtu)
	r.serve(t, m, name, m.both(port)...)
	return m, cable
}

// applyResolved applies a NAT service once the node knows the MAC addresses of both
// machines. Before that, tc would send everything.
func (r *rig) applyResolved(t *testing.T, vip place, client, backend *machine) {
	t.Helper()
	for _, f := range families {
		r.node.expectRefused(t, client.at(f, closedPort))
		r.node.expectRefused(t, backend.at(f, closedPort))
	}
	s := service(l4.NAT, backend)
	s.Listen = vip.both(port)
	r.apply(t, s)
}

// expectSentBy has a bulk of data echoed in each family, and checks which hook sent it on
// the node's interface. Only what tc sends passes a qdisc.
func (r *rig) expectSentBy(t *testing.T, want l4.Hook, name string, client *machine, vip place) {
	t.Helper()
	const size = 1 << 18
	for _, to := range vip.both(port) {
		c := client.dial(t, l4.TCP, to)
		tc(t, "qdisc add dev "+name+" root pfifo limit 1000")
		must(t, c.echo(size))
		qdiscs, err := netlink.QdiscList(nodeLink(t, name))
		must(t, err)
		tc(t, "qdisc del dev "+name+" root")
		got := l4.HookXDP
		if qdiscs[0].Attrs().Statistics.Basic.Bytes >= size {
			got = l4.HookTC
		}
		expectEqual(t, fmt.Sprint("the hook that sent on ", name, " for ", to), got, want)
	}
	expectEqual(t, "proxied connections", r.load(t).proxied, 0)
}

// kernelListsFeatures is false before Linux 6.3.
func kernelListsFeatures(t *testing.T) bool {
	_, known := netdev.ReadXDPFeatures(nodeLink(t, "eth0").Attrs().Index)
	return known
}

func TestXDPRedirectsOnlyWhereThatWorks(t *testing.T) {
	r, log := newRecordedRig(t, l4.HookXDP)
	best := map[bool]l4.Hook{true: l4.HookXDP, false: l4.HookTC}[kernelListsFeatures(t)]

	t.Run("one interface", func(t *testing.T) {
		r.applyResolved(t, natVIP, r.client, r.one)
		r.expectSentBy(t, l4.HookXDP, "eth0", r.client, natVIP)
		expectEqual(t, "notes in the log", log.count(redirectNote), 0)
	})
	t.Run("two interfaces", func(t *testing.T) {
		r.applyResolved(t, natVIP, r.client, r.three)
		r.expectSentBy(t, best, "eth1", r.client, natVIP)
	})
	t.Run("jumbo frames", func(t *testing.T) {
		client, _ := r.plug(t, "jumbo0", 6, jumboMTU)
		backend, _ := r.plug(t, "jumbo1", 7, jumboMTU)
		r.applyResolved(t, place{6, 100}, client, backend)
		r.expectSentBy(t, best, "jumbo1", client, place{6, 100})
	})
	t.Run("a driver that takes no redirects", func(t *testing.T) {
		backend, cable := r.plug(t, "plain", 8, netdev.EthernetMTU)
		cable.RefuseXDP()
		r.applyResolved(t, natVIP, r.client, backend)
		r.expectSentBy(t, l4.HookTC, "plain", r.client, natVIP)
		r.expectSentBy(t, best, "eth0", r.client, natVIP)
		r.apply(t, service(l4.NAT, backend, r.one))
		expectEqual(t, "notes in the log", log.count(redirectNote+"plain"), 1)
	})
}

// A bond's program runs on its members, which are not the device that it sends on.
func TestBonds(t *testing.T) {
	r, log := newRecordedRig(t, l4.HookAuto)
	bond := netlink.NewLinkBond(netlink.LinkAttrs{Name: "bond0", Flags: net.FlagUp})
	bond.Mode = netlink.BOND_MODE_ACTIVE_BACKUP
	err := netlink.LinkAdd(bond)
	if errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("this kernel lacks bonds (CONFIG_BONDING); make test-vm runs this test")
	}
	must(t, err)
	t.Cleanup(func() { must(t, netlink.LinkDel(bond)) })

	segment, vip := r.lab.Segment("bonded"), place{6, 100}
	var cables []*lab.Link
	for _, name := range []string{"member0", "member1"} {
		cables = append(cables, segment.Join(r.node.Host, name))
		must(t, netlink.LinkSetDown(nodeLink(t, name)))
		must(t, netlink.LinkSetMaster(nodeLink(t, name), bond))
	}
	for _, prefix := range (place{6, 1}).prefixes() {
		r.node.AddAddress("bond0", prefix)
	}
	client, backend := &machine{r.lab.Host("near"), place{6, 2}}, &machine{r.lab.Host("server"), place{6, 3}}
	for _, m := range []*machine{client, backend} {
		cables = append(cables, segment.Join(m.Host, "eth0", m.prefixes()...))
	}
	r.serve(t, backend, "server", backend.both(port)...)

	r.applyResolved(t, vip, client, backend)
	r.expectInterfaces(t, "[{bond0 xdp}]")
	r.expectSentBy(t, l4.HookXDP, "bond0", client, vip)

	for _, cable := range cables {
		cable.SetMTU(jumboMTU)
	}
	must(t, netlink.LinkSetMTU(bond, jumboMTU))
	if kernelListsFeatures(t) {
		r.expectSentBy(t, l4.HookXDP, "bond0", client, vip)
		return
	}
	eventually.True(t, patience, "the log names the bond", func() bool { return log.count(redirectNote+"bond0") == 1 })
	r.expectSentBy(t, l4.HookTC, "bond0", client, vip)
}
