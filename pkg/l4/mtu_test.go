package l4_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

func TestPathMTUDiscovery(t *testing.T) {
	eachHook(t, kernelHooks, testPathMTU)
}

// As in a container, packets come unsegmented and with unfinished checksums.
func TestAutoTakesTCOnVeth(t *testing.T) {
	r := newRig(t, l4.Options{}, lab.WithOffloads())
	t.Run("path MTU", func(t *testing.T) { testPathMTU(t, r) })
	r.expectInterfaces(t, "[{eth0 tc} {eth1 tc}]")
}

// Both ends have wide links, so only an ICMP error can teach the sender. Each path
// is narrower than the last, whose lesson the senders still remember.
func testPathMTU(t *testing.T, r *rig) {
	r.holdVIPs(t)
	for i, path := range []struct {
		forward           l4.Forward
		client, backend   *machine
		narrowAt, towards *machine
	}{
		{l4.NAT, r.far, r.one, r.router, r.far},
		{l4.DSR, r.far, r.one, r.router, r.far},
		{l4.NAT, r.client, r.far, r.router, r.far},
		{l4.NAT, r.client, r.three, r.node, r.three},
		{l4.DSR, r.client, r.three, r.node, r.three},
		{l4.NAT, r.client, r.two, r.node, r.client},
	} {
		mtu := 1470 - 30*i
		name := fmt.Sprintf("%s from %v to %v, narrow at %v", path.forward, path.client, path.backend, path.narrowAt)
		t.Run(name, func(t *testing.T) {
			r.apply(t, service(path.forward, path.backend))
			each(t, families, func(t *testing.T, f family) {
				path.narrowAt.narrow(t, path.towards.in(f), mtu)
				vip := vips[path.forward].at(f, port)
				c := path.client.dial(t, l4.TCP, vip)

				sender, receiver := path.client, vip.Addr()
				if path.towards == path.client {
					sender, receiver = path.backend, c.seenAs().Addr()
				}
				eventually.True(t, patience, "the sender knows the MTU", func() bool {
					must(t, c.echo(1<<19))
					return sender.routeTo(t, receiver).MTU == mtu
				})
			})
		})
	}
	if r.stats(t).Drops["too_big"] == 0 {
		t.Error("no packet was counted as too big")
	}
}

// narrow lowers the MTU of the route to a neighbour, until the test ends.
func (m *machine) narrow(t *testing.T, to netip.Addr, mtu int) {
	t.Helper()
	route := &netlink.Route{Dst: ipNet(whole(to)), LinkIndex: m.routeTo(t, to).LinkIndex, MTU: mtu, MTULock: true}
	must(t, m.Do(func() error { return netlink.RouteAdd(route) }))
	t.Cleanup(func() { must(t, m.Do(func() error { return netlink.RouteDel(route) })) })
}
