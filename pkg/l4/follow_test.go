package l4_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestFollowingTheNetwork(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		// Neighbours age in about a second, where it usually takes forty.
		for _, ip := range []string{"ipv4", "ipv6"} {
			for key, value := range map[string]string{"base_reachable_time_ms": "200", "delay_first_probe_time": "0", "retrans_time_ms": "100", "ucast_solicit": "1"} {
				r.node.Sysctl(fmt.Sprintf("net/%s/neigh/eth0/%s", ip, key), value)
			}
		}
		t.Run("a gateway and a backend change their MACs unannounced", r.testSilentMACChange)
		t.Run("another gateway", r.testOtherGateway)
		t.Run("policy routing", r.testPolicyRouting)
		t.Run("a backend's network comes and goes", r.testLateInterface)
		t.Run("a backend appears while lbd is stopped", r.testUnresolvedBackend)
	})
}

// Neither has anything to send, so only the node's own questions can tell it.
func (r *rig) testSilentMACChange(t *testing.T) {
	r.apply(t, service(l4.NAT, r.far), service(l4.DSR, r.one))
	var open []*conn
	for _, f := range families {
		open = append(open, r.client.reach(t, "far", l4.TCP, natVIP.at(f, port)), r.client.reach(t, "one", l4.TCP, dsrVIP.at(f, port)))
	}

	for i, m := range []*machine{r.router, r.one} {
		m.setMAC(t, unusedMAC(byte(i)))
	}
	expectAlive(t, open...)
}

// Replies must go by the node's routes, whichever router the client's packets came from.
func (r *rig) testOtherGateway(t *testing.T) {
	r.apply(t, service(l4.NAT, r.far))
	open := r.connect(t, service(l4.NAT), "far")

	r.node.routeVia(place{back, 254})
	defer r.node.routeVia(place{front, 254})
	for _, f := range families {
		eventually.True(t, patience, "new flows leave by eth1", func() bool {
			return r.client.reach(t, "far", l4.TCP, natVIP.at(f, port)).seenAs().Addr() == nodeAtBack.in(f)
		})
	}
	expectAlive(t, open...)
}

// The main table leads to a gateway that is not there.
func (r *rig) testPolicyRouting(t *testing.T) {
	const table = 7
	r.apply(t, service(l4.NAT, r.one))
	for _, f := range families {
		rule := netlink.NewRule()
		rule.Table, rule.Dst = table, ipNet(whole(r.far.in(f)))
		route := &netlink.Route{Table: table, Dst: rule.Dst, Gw: r.router.in(f).AsSlice()}
		must(t, netlink.RouteAdd(route))
		must(t, netlink.RuleAdd(rule))
		defer func() {
			must(t, netlink.RuleDel(rule))
			must(t, netlink.RouteDel(route))
		}()
	}
	r.node.routeVia(place{front, 253})
	defer r.node.routeVia(place{front, 254})

	// A new backend has the network read at once.
	r.applyWithUDP(t, service(l4.NAT, r.two))
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		r.far.reach(t, "two", protocol, natVIP.at(f, port))
	})
}

func (r *rig) testLateInterface(t *testing.T) {
	late := &machine{r.lab.Host("late"), place{8, 2}}
	segment := r.lab.Segment("late")
	segment.Join(late.Host, "eth0", late.prefixes()...)
	r.serve(t, late, "late", late.both(port)...)
	r.apply(t, service(l4.NAT, late))

	attached := func(count int) func() bool {
		return func() bool { return len(r.stats(t).Interfaces) == count }
	}
	before := len(r.stats(t).Interfaces)
	for range 2 {
		segment.Join(r.node.Host, "eth2", place{8, 1}.prefixes()...)
		eventually.True(t, patience, "eth2 is attached", attached(before+1))
		for _, to := range natVIP.both(port) {
			r.client.awaitReach(t, to)
		}
		expectEqual(t, "proxied connections", r.load(t).proxied, 0)

		r.node.withLink(t, "eth2", netlink.LinkDel)
		eventually.True(t, patience, "eth2 is forgotten", attached(before))
		late.forgetNeighbours(t)
	}
}

// The data path never learns its MAC, and leaves each packet to the kernel.
func (r *rig) testUnresolvedBackend(t *testing.T) {
	absent := &machine{r.two.Host, place{front, 22}}
	r.applyWithUDP(t, service(l4.NAT, absent))
	must(t, r.Close())
	for _, prefix := range absent.prefixes() {
		absent.AddAddress("eth0", prefix)
	}
	r.serve(t, absent, "two", absent.both(port)...)
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		r.client.reach(t, "two", protocol, natVIP.at(f, port))
	})
}

func (m *machine) forgetNeighbours(t *testing.T) {
	t.Helper()
	m.withLink(t, "eth0", func(link netlink.Link) error {
		neighbours, err := netlink.NeighList(link.Attrs().Index, netlink.FAMILY_ALL)
		for _, neighbour := range neighbours {
			_ = netlink.NeighDel(&neighbour) // it may have gone by itself
		}
		return err
	})
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
