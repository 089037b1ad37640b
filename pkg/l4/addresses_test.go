package l4_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

func TestAddresses(t *testing.T) {
	eachHook(t, []l4.Hook{l4.HookXDP, l4.HookUserspace}, func(t *testing.T, r *rig) {
		t.Run("announced", r.testAnnounced)
		t.Run("the host never sends from them", r.testNeverASource)
		t.Run("restored", r.testRestored)
		t.Run("another host's are refused", r.testConflict)
		t.Run("on no network of the node's", r.testRoutedAddress)
		t.Run("after the link was down", r.testLinkFlap)
		t.Run("the operator's stay", r.testOperatorsAddresses)
		t.Run("gone in the end", r.testNothingLeft)
	})
}

// The client remembers the address's last holder, and would for many seconds.
func (r *rig) testAnnounced(t *testing.T) {
	neighbour := func(link netlink.Link, addr netip.Addr) *netlink.Neigh {
		return &netlink.Neigh{LinkIndex: link.Attrs().Index, IP: addr.AsSlice(), HardwareAddr: unusedMAC(1), State: netlink.NUD_REACHABLE}
	}
	for _, addr := range natVIP.addrs() {
		r.client.withLink(t, "eth0", func(link netlink.Link) error { return netlink.NeighSet(neighbour(link, addr)) })
	}
	r.apply(t, service(l4.NAT, r.one))
	expectHolder(t, natVIP, "eth0")

	for _, to := range natVIP.both(port) {
		// Left to itself, the client would doubt the entry after 15 s at the soonest.
		c, err := r.client.tryDial(l4.TCP, to, 10*time.Second)
		must(t, err)
		must(t, c.Close())
	}
}

// IPv6 prefers the source that shares the most bits with the destination.
func (r *rig) testNeverASource(t *testing.T) {
	r.apply(t, service(l4.NAT, r.one))
	for _, f := range families {
		source := r.node.routeTo(t, place{front, 102}.in(f)).Src
		expectEqual(t, "the host's source address", source.String(), r.node.in(f).String())
	}
}

func (r *rig) testRestored(t *testing.T) {
	r.apply(t, service(l4.NAT, r.one))
	for _, to := range natVIP.both(port) {
		r.node.withLink(t, "eth0", func(link netlink.Link) error { return vip.Remove(link.Attrs().Index, to.Addr()) })
	}
	for _, to := range natVIP.both(port) {
		eventually.True(t, patience, "the address is back", func() bool { return holder(t, to.Addr()) == "eth0" })
		r.client.reach(t, "one", l4.TCP, to)
	}
}

func (r *rig) testConflict(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Listen = slices.Concat(spareVIP.both(port), r.two.both(port))
	err := r.Apply([]l4.Service{s})
	for _, addr := range r.two.addrs() {
		expectError(t, err, "address "+addr.String()+" is in use on eth0: the host at "+r.two.mac(t).String())
	}
	expectHolder(t, spareVIP, "")
	expectHolder(t, r.two.place, "")
	for _, to := range r.two.both(port) {
		r.client.reach(t, "two", l4.TCP, to)
	}
}

func (r *rig) testOperatorsAddresses(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Listen = slices.Concat(r.node.both(port), operatorsVIP.both(port))
	for _, addr := range operatorsVIP.addrs() {
		r.node.AddAddress("eth0", whole(addr).String())
	}
	r.apply(t, s)
	for _, to := range s.Listen {
		r.client.reach(t, "one", l4.TCP, to)
	}
	expectHolder(t, natVIP, "")

	r.apply(t)
	expectHolder(t, operatorsVIP, "eth0")
	expectHolder(t, r.node.place, "eth0")
}

var operatorsVIP = place{front, 130}

func (r *rig) testRoutedAddress(t *testing.T) {
	routed := place{9, 1}
	for _, f := range families {
		r.router.AddRoute(whole(routed.in(f)).String(), r.node.in(f).String())
	}
	s := service(l4.NAT, r.one)
	s.Listen = routed.both(port)
	r.apply(t, s)
	r.connect(t, s, "one")
}

// A link that goes down loses its routes and its IPv6 addresses.
func (r *rig) testLinkFlap(t *testing.T) {
	s := service(l4.NAT, r.one)
	r.apply(t, s)
	open := r.client.reach(t, "one", l4.TCP, s.Listen[0])

	r.node.withLink(t, "eth0", netlink.LinkSetDown)
	eventually.True(t, patience, "the IPv6 address waits on lo", func() bool { return holder(t, natVIP.in(ipv6)) == "lo" })
	r.node.withLink(t, "eth0", netlink.LinkSetUp)
	r.node.AddAddress("eth0", r.node.prefixes()[1])

	eventually.True(t, patience, "it is back", func() bool { return holder(t, natVIP.in(ipv6)) == "eth0" })
	for _, to := range s.Listen {
		r.client.awaitReach(t, to)
	}
	expectAlive(t, open)
}

func (r *rig) testNothingLeft(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Listen = append(s.Listen, operatorsVIP.both(port)...)
	r.apply(t, s)
	must(t, r.Close())
	if r.opts.Hook != l4.HookUserspace {
		expectHolder(t, natVIP, "eth0")
		must(t, l4.Detach(r.opts.PinDir))
	}
	expectHolder(t, natVIP, "")
	expectHolder(t, operatorsVIP, "eth0")
	for _, to := range operatorsVIP.both(port) {
		r.client.expectRefused(t, to)
	}
}

// A bond or a bridge can take another MAC at any time, and the neighbours would
// keep the old one for 15 s at least.
func TestAddressesAreAnnouncedWithANewMAC(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	s := service(l4.NAT, r.one)
	s.Sources = spareVIP.addrs()
	r.apply(t, s)
	open := []*conn{r.client.reach(t, "one", l4.TCP, s.Listen[0]), r.client.reach(t, "one", l4.TCP, s.Listen[1])}
	expectTold := func() {
		t.Helper()
		for _, to := range s.Listen {
			eventually.True(t, patience, "the client has the new MAC", func() bool { return r.client.neighbour(t, to.Addr()) == r.node.mac(t).String() })
		}
		expectAlive(t, open...)
	}

	must(t, r.Close())
	r.node.setMAC(t, unusedMAC(1))
	r.open(t)
	r.apply(t, s)
	expectTold()

	r.apply(t, s) // each Apply uses up one of the repeats
	r.apply(t, s)
	r.node.setMAC(t, unusedMAC(2))
	expectTold()
}

// neighbour returns the MAC that the machine has on record for addr.
func (m *machine) neighbour(t *testing.T, addr netip.Addr) (mac string) {
	t.Helper()
	m.withLink(t, "eth0", func(link netlink.Link) error {
		all, err := netlink.NeighList(link.Attrs().Index, netlink.FAMILY_ALL)
		if i := slices.IndexFunc(all, func(n netlink.Neigh) bool { return n.IP.Equal(addr.AsSlice()) }); i >= 0 {
			mac = all[i].HardwareAddr.String()
		}
		return err
	})
	return mac
}

// Nothing records what the userspace hook adds, so a lifetime must see to it.
func TestUserspaceAddressesExpireUnlessRenewed(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	// This is how a killed process leaves them.
	for _, addr := range natVIP.addrs() {
		r.node.withLink(t, "eth0", func(link netlink.Link) error { return vip.Add(link.Attrs().Index, addr, 4*time.Second) })
	}
	s := service(l4.NAT, r.one)
	s.Listen = append(s.Listen, spareVIP.both(port)...)
	r.apply(t, s)

	eventually.True(t, patience, "all four have a lifetime of over 4 s", func() bool {
		held, err := vip.List()
		must(t, err)
		held = slices.DeleteFunc(held, func(a vip.Address) bool { return a.Lifetime <= 4*time.Second || a.Lifetime > 10*time.Second })
		return len(held) == len(s.Listen)
	})
	must(t, r.Close())
	expectHolder(t, natVIP, "")
	expectHolder(t, spareVIP, "")
}
