package l4_test

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestTheDataPathTellsEachClientThatItWillNotServe(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		t.Run("no backend", func(t *testing.T) {
			r.applyWithUDP(t, service(l4.NAT))
			r.expectTurnedAway(t, natVIP, "no_backend")
		})
		t.Run("no route", func(t *testing.T) {
			r.node.withoutDefaultRoutes(t)
			r.applyWithUDP(t, service(l4.NAT, r.far))
			r.expectTurnedAway(t, natVIP, "no_route")
		})
		t.Run("a host that is off", r.testBackendsHostIsOff)
		t.Run("the idle timeout", func(t *testing.T) {
			for _, forward := range r.forwards() {
				s := service(forward, r.one)
				s.IdleTimeout = time.Second
				r.apply(t, s)
				r.expectReset(t, r.client.reach(t, "one", l4.TCP, s.Listen[0]), r.client.reach(t, "one", l4.TCP, s.Listen[1]))
			}
			expectEqual(t, "the resets", r.stats(t).Resets["idle_timeout"], 4)
		})
		t.Run("a full table", func(t *testing.T) {
			s := service(l4.NAT, r.two)
			r.applyWithUDP(t, s)
			for r.stats(t).Flows < r.opts.MaxFlows {
				for range min(256, r.opts.MaxFlows-r.stats(t).Flows) {
					r.client.dial(t, l4.TCP, s.Listen[0])
				}
			}
			r.expectTurnedAway(t, natVIP, "table_full")
		})
	})
}

// expectTurnedAway expects each protocol in each family to be refused by the first packet.
func (r *rig) expectTurnedAway(t *testing.T, at place, reason l4.DropReason) {
	t.Helper()
	before := r.stats(t).Drops[reason]
	for _, to := range at.both(port) {
		r.client.expectRefused(t, to)
		r.client.expectDatagramFails(t, to, patience, syscall.ECONNREFUSED)
	}
	expectEqual(t, "the drops for "+string(reason), r.stats(t).Drops[reason]-before, 4)
}

// withoutDefaultRoutes lasts until the test ends.
func (m *machine) withoutDefaultRoutes(t *testing.T) {
	t.Helper()
	gateway := place{m.subnet, 254}
	for _, f := range families {
		route := &netlink.Route{Dst: ipNet(netip.PrefixFrom(gateway.in(f), 0).Masked()), Gw: gateway.in(f).AsSlice()}
		must(t, m.Do(func() error { return netlink.RouteDel(route) }))
	}
	t.Cleanup(func() { m.routeVia(gateway) })
}

func (r *rig) testBackendsHostIsOff(t *testing.T) {
	off := &machine{r.lab.Host("off"), place{front, 14}}
	s := service(l4.NAT, off)
	r.applyWithUDP(t, s)
	for _, to := range s.Listen {
		eventually.True(t, patience, "a client is refused", func() bool {
			_, err := r.client.tryDial(l4.TCP, to, time.Second/4)
			return errors.Is(err, syscall.ECONNREFUSED)
		})
	}
	r.expectTurnedAway(t, natVIP, "no_route")

	r.front.Join(off.Host, "eth0", off.prefixes()...)
	must(t, r.lab.Err())
	r.serve(t, off, "off", off.both(port)...)
	for _, to := range s.Listen {
		r.client.awaitReach(t, to)
		r.client.reach(t, "off", l4.UDP, to)
	}
}
