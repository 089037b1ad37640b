package l4_test

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// joinVLAN gives the machine an address on a tagged network over its eth0, and
// returns the machine as seen from there.
func (m *machine) joinVLAN(t *testing.T, id subnet) *machine {
	t.Helper()
	tagged, name := &machine{m.Host, place{id, m.host}}, fmt.Sprint("eth0.", id)
	m.withLink(t, "eth0", func(parent netlink.Link) error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.ParentIndex, attrs.Flags = name, parent.Attrs().Index, net.FlagUp
		return netlink.LinkAdd(&netlink.Vlan{LinkAttrs: attrs, VlanId: int(id)})
	})
	for _, prefix := range tagged.prefixes() {
		m.AddAddress(name, prefix)
	}
	return tagged
}

const red, blue subnet = 10, 20

func needVLANs(t *testing.T) {
	t.Helper()
	// A kernel that has VLANs complains of the missing parent instead.
	labtest.NeedRoot(t)
	if err := netlink.LinkAdd(&netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Name: "probe"}}); errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("this kernel lacks 802.1Q (CONFIG_VLAN_8021Q); make test-vm, which CI runs, runs this test on Debian's kernel and fails if it skips there (TestPacketsOnLinux61 in test/vm)")
	}
}

// newTaggedClient returns a machine on a VLAN that takes no packet from outside it. A
// plain host would also accept an answer that had lost its tag.
func (r *rig) newTaggedClient(t *testing.T, id subnet) *machine {
	t.Helper()
	m := &machine{r.lab.Host(fmt.Sprint("client-", id)), place{id, 3}}
	r.front.Join(m.Host, "eth0")
	m.Sysctl("net/ipv4/conf/all/rp_filter", "1")
	m.Sysctl("net/ipv6/conf/eth0/disable_ipv6", "1")
	return m.joinVLAN(t, id)
}

// Most NICs strip the tag before XDP runs, as a veth does unless it is told to keep it.
func TestVLANs(t *testing.T) {
	needVLANs(t)
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.node.joinVLAN(t, red)
		r.node.joinVLAN(t, blue)
		onRed, onBlue := r.one.joinVLAN(t, red), r.two.joinVLAN(t, blue)
		r.serve(t, onRed, "one", onRed.both(port)...)
		r.serve(t, onBlue, "two", onBlue.both(port)...)
		redClient, blueClient := r.newTaggedClient(t, red), r.newTaggedClient(t, blue)
		redVIP, blueVIP := place{red, 100}, place{blue, 100}
		ways := []vlanWay{
			{"within a VLAN", l4.NAT, redVIP, redClient, onRed},
			{"to another VLAN", l4.NAT, redVIP, redClient, onBlue},
			{"tagged to untagged", l4.NAT, redVIP, redClient, r.one},
			{"tagged to another interface", l4.NAT, redVIP, redClient, r.three},
			{"untagged to tagged", l4.NAT, natVIP, r.client, onBlue},
			{"dsr to tagged", l4.DSR, dsrVIP, r.client, onBlue},
		}
		t.Run("stripped", func(t *testing.T) { r.testVLANWays(t, ways) })

		t.Run("too big", func(t *testing.T) {
			const mtu = 1400
			r.node.narrow(t, onBlue.in(ipv4), mtu)
			r.node.narrow(t, onBlue.in(ipv6), mtu)
			r.applyResolved(t, redVIP, redClient, onBlue)
			for _, to := range redVIP.both(port) {
				must(t, redClient.dial(t, l4.TCP, to).echo(1<<16))
			}
		})

		t.Run("policy rules", func(t *testing.T) {
			for _, f := range families {
				rule := netlink.NewRule()
				rule.Table, rule.Dst = 7, ipNet(whole(r.far.in(f)))
				must(t, netlink.RuleAdd(rule))
				defer func() { must(t, netlink.RuleDel(rule)) }()
			}
			s := service(l4.NAT, r.one)
			s.Listen = append(redVIP.both(port), blueVIP.both(port)...)
			r.apply(t, s)
			for _, f := range families {
				redClient.reach(t, "one", l4.TCP, redVIP.at(f, port))
				blueClient.reach(t, "one", l4.TCP, blueVIP.at(f, port))
			}
		})

		r.cables[r.node].KeepTags()
		t.Run("in the frame", func(t *testing.T) { r.testVLANWays(t, ways) })
		r.expectInterfaces(t, fmt.Sprintf("[{eth0 %s} {eth1 %[1]s}]", r.opts.Hook))

		t.Run("the VLAN device is made anew", func(t *testing.T) {
			r.applyResolved(t, redVIP, redClient, r.one)
			c := redClient.dial(t, l4.TCP, redVIP.at(ipv4, port))
			r.node.withLink(t, "eth0.10", netlink.LinkDel)
			r.node.joinVLAN(t, red)
			// A new backend has the network read at once.
			s := service(l4.NAT, r.one, r.two)
			s.Listen = redVIP.both(port)
			r.apply(t, s)
			expectAlive(t, c)
		})
	})
}

type vlanWay struct {
	name            string
	forward         l4.Forward
	vip             place
	client, backend *machine
}

func (r *rig) testVLANWays(t *testing.T, ways []vlanWay) {
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) {
			s := service(way.forward, way.backend)
			s.Listen = way.vip.both(port)
			r.applyWithUDP(t, s)
			eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
				c := way.client.reach(t, way.backend.String(), protocol, way.vip.at(f, port))
				expectEqual(t, "proxied connections", r.load(t).proxied, 0)
				if protocol == l4.TCP {
					must(t, c.echo(1<<16))
				}
			})
			if way.vip.subnet == red {
				expectHolder(t, way.vip, "eth0.10")
			}

			idle := way.client.reach(t, way.backend.String(), l4.TCP, s.Listen[0])
			s.Backends = nil
			r.apply(t, s)
			r.expectReset(t, idle)
			for _, to := range s.Listen {
				way.client.expectRefused(t, to)
			}
		})
	}
}
