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

func TestVLANs(t *testing.T) {
	const red, blue subnet = 10, 20
	// A kernel that has VLANs complains of the missing parent instead.
	labtest.NeedRoot(t)
	if err := netlink.LinkAdd(&netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Name: "probe"}}); errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("this kernel lacks 802.1Q (CONFIG_VLAN_8021Q); the packet tables of pkg/internal/datapath still cover tags")
	}
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.node.joinVLAN(t, red)
		r.node.joinVLAN(t, blue)
		r.client.joinVLAN(t, red)
		onRed, onBlue := r.one.joinVLAN(t, red), r.two.joinVLAN(t, blue)
		r.serve(t, onRed, "one", onRed.both(port)...)
		r.serve(t, onBlue, "two", onBlue.both(port)...)
		redVIP := place{red, 100}

		for _, way := range []struct {
			name    string
			forward l4.Forward
			vip     place
			backend *machine
		}{
			{"within a VLAN", l4.NAT, redVIP, onRed},
			{"to another VLAN", l4.NAT, redVIP, onBlue},
			{"tagged to untagged", l4.NAT, redVIP, r.one},
			{"tagged to another interface", l4.NAT, redVIP, r.three},
			{"untagged to tagged", l4.NAT, natVIP, onBlue},
			{"dsr to tagged", l4.DSR, dsrVIP, onBlue},
		} {
			t.Run(way.name, func(t *testing.T) {
				s := service(way.forward, way.backend)
				s.Listen = way.vip.both(port)
				r.applyWithUDP(t, s)
				eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
					c := r.client.reach(t, way.backend.String(), protocol, way.vip.at(f, port))
					expectEqual(t, "proxied connections", r.load(t).proxied, 0)
					if protocol == l4.TCP {
						must(t, c.echo(1<<16))
					}
				})
				if way.vip == redVIP {
					expectHolder(t, redVIP, "eth0.10")
				}

				idle := r.client.reach(t, way.backend.String(), l4.TCP, s.Listen[0])
				s.Backends = nil
				r.apply(t, s)
				r.expectReset(t, idle)
				r.client.expectRefused(t, s.Listen[1])
			})
		}
		r.expectInterfaces(t, fmt.Sprintf("[{eth0 %s} {eth1 %[1]s}]", r.opts.Hook))
	})
}
