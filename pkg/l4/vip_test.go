package l4_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

// routedVIP is in none of the test's networks.
var routedVIP = place{9, 1}

func (r *rig) serviceAt(p place, mode l4.VIP) l4.Service {
	s := service(l4.NAT, r.one)
	s.Listen, s.VIP = p.both(port), mode
	return s
}

// put adds addresses to the node as another program would.
func (r *rig) put(t *testing.T, p place, name string, lifetime time.Duration) {
	t.Helper()
	for _, addr := range p.addrs() {
		r.node.withLink(t, name, func(link netlink.Link) error { return vip.Add(link.Attrs().Index, addr, lifetime) })
	}
}

func (r *rig) take(t *testing.T, p place, name string) {
	t.Helper()
	for _, addr := range p.addrs() {
		r.node.withLink(t, name, func(link netlink.Link) error { return vip.Remove(link.Attrs().Index, addr) })
	}
}

// lease says how long an address has left.
type lease string

const (
	forGood lease = "for good"
	renewed lease = "renewed"
	// lapsing is what is left of shortLease.
	lapsing    lease = "lapsing"
	shortLease       = 5 * time.Second
)

// expectHeld wants each address of p once, on that interface.
func expectHeld(t *testing.T, p place, name string, want lease) {
	t.Helper()
	link, err := net.InterfaceByName(name)
	must(t, err)
	all, err := vip.List()
	must(t, err)
	held := slices.DeleteFunc(all, func(a vip.Address) bool { return !slices.Contains(p.addrs(), a.Addr) })
	if len(held) != len(p.addrs()) {
		t.Fatalf("the node has %v, want each of %v once", held, p.addrs())
	}
	for _, a := range held {
		got := lapsing
		if a.Lifetime == 0 {
			got = forGood
		} else if a.Lifetime > shortLease && a.Lifetime <= 10*time.Second {
			got = renewed
		}
		if a.Link != link.Index || got != want {
			t.Errorf("the node has %+v, want it %s on %s", a, want, name)
		}
	}
}

func TestVIPModes(t *testing.T) {
	eachHook(t, []l4.Hook{l4.HookXDP, l4.HookUserspace}, func(t *testing.T, r *rig) {
		t.Run("external", r.testExternal)
		t.Run("routed", r.testRouted)
		t.Run("changed by an Apply", r.testModeChanges)
		t.Run("routed, across a handover", r.testRoutedHandover)
		t.Run("routed, across restarts", r.testRoutedRestarts)
	})
}

func (r *rig) testExternal(t *testing.T) {
	s := r.serviceAt(natVIP, l4.VIPExternal)
	if r.opts.Hook != l4.HookUserspace {
		s.Sources = spareVIP.addrs()
	}
	// The active node answers for them, which vip: local would refuse.
	for _, addr := range natVIP.addrs() {
		r.two.AddAddress("eth0", whole(addr).String())
	}
	r.applyWithUDP(t, s)
	expectHolder(t, natVIP, "")
	expectHolder(t, spareVIP, "")
	if r.opts.Hook != l4.HookUserspace {
		r.expectInterfaces(t, "[{eth0 xdp}]")
		for _, addr := range r.one.addrs() {
			eventually.True(t, patience, "the standby knows the backend's MAC", func() bool { return r.node.neighbour(t, addr) == r.one.mac(t).String() })
		}
	}

	for _, addr := range natVIP.addrs() {
		r.two.withLink(t, "eth0", func(link netlink.Link) error { return vip.Remove(link.Attrs().Index, addr) })
	}
	r.put(t, natVIP, "eth0", 0)
	r.put(t, spareVIP, "eth0", 0)
	for i, to := range s.Listen {
		// No datagram is sent twice, so the first must get through.
		if c := r.far.reach(t, "one", l4.UDP, to); s.Sources != nil {
			expectEqual(t, "the source", c.seenAs().Addr(), s.Sources[i])
		}
		r.far.reach(t, "one", l4.TCP, to)
		r.node.reach(t, "one", l4.TCP, to)
	}

	r.apply(t)
	expectHeld(t, natVIP, "eth0", forGood)
	expectHeld(t, spareVIP, "eth0", forGood)
	r.take(t, natVIP, "eth0")
	r.take(t, spareVIP, "eth0")
}

func (r *rig) testRouted(t *testing.T) {
	for _, f := range families {
		r.router.AddRoute(whole(routedVIP.in(f)).String(), r.node.in(f).String())
	}
	s := r.serviceAt(routedVIP, l4.VIPRouted)
	r.apply(t, s)
	expectHolder(t, routedVIP, "")

	r.Attract(true)
	expectHeld(t, routedVIP, "lo", renewed)
	for i, to := range s.Listen {
		r.far.reach(t, "one", l4.TCP, to)
		r.node.reach(t, "one", l4.TCP, to)
		source := r.node.routeTo(t, place{9, 2}.in(families[i])).Src
		expectEqual(t, "the host's source address", source.String(), r.node.in(families[i]).String())
	}
	r.take(t, routedVIP, "lo")
	eventually.True(t, patience, "they are back", func() bool { return holder(t, routedVIP.in(ipv4)) == "lo" && holder(t, routedVIP.in(ipv6)) == "lo" })

	r.Attract(false)
	expectHolder(t, routedVIP, "")
	r.apply(t, s)
	expectHolder(t, routedVIP, "")

	r.Attract(true)
	r.apply(t)
	expectHolder(t, routedVIP, "")
}

func (r *rig) testModeChanges(t *testing.T) {
	local := forGood
	if r.opts.Hook == l4.HookUserspace {
		local = renewed
	}
	for _, p := range []place{natVIP, routedVIP} {
		r.apply(t, r.serviceAt(p, l4.VIPRouted))
		r.apply(t, r.serviceAt(p, l4.VIPLocal))
		expectHeld(t, p, "eth0", local)
		r.apply(t, r.serviceAt(p, l4.VIPRouted))
		expectHeld(t, p, "lo", renewed)
		r.apply(t, r.serviceAt(p, l4.VIPExternal))
		expectHolder(t, p, "")
	}

	// keepalived may count the address as its own by now.
	r.apply(t, r.serviceAt(routedVIP, l4.VIPLocal))
	r.apply(t, r.serviceAt(routedVIP, l4.VIPExternal))
	r.apply(t)
	expectHeld(t, routedVIP, "eth0", local)
	r.take(t, routedVIP, "eth0")

	r.put(t, natVIP, "eth0", 0)
	for _, mode := range []l4.VIP{l4.VIPExternal, l4.VIPLocal, l4.VIPRouted, l4.VIPLocal, l4.VIPExternal} {
		r.apply(t, r.serviceAt(natVIP, mode))
	}
	r.apply(t)
	expectHeld(t, natVIP, "eth0", forGood)
	r.take(t, natVIP, "eth0")
}

func (r *rig) testRoutedHandover(t *testing.T) {
	s := r.serviceAt(routedVIP, l4.VIPRouted)
	r.apply(t, s)
	next := succeed(t, r.Balancer, r.opts)
	r.Suspend()
	r.Attract(false)
	expectHeld(t, routedVIP, "lo", renewed)

	r.put(t, routedVIP, "lo", shortLease)
	must(t, next.Resume())
	must(t, next.Apply([]l4.Service{s}))
	expectHeld(t, routedVIP, "lo", renewed)

	must(t, next.Close())
	must(t, r.Resume())
	r.apply(t, s)
	expectHolder(t, routedVIP, "")
}

func (r *rig) testRoutedRestarts(t *testing.T) {
	s := r.serviceAt(routedVIP, l4.VIPRouted)
	restart := func() {
		must(t, errors.Join(r.Shutdown(context.Background()), r.Close()))
		expectHeld(t, routedVIP, "lo", renewed)
		r.open(t)
		r.put(t, routedVIP, "lo", shortLease)
		r.apply(t, s)
	}
	r.Attract(true)
	restart()
	expectHeld(t, routedVIP, "lo", renewed)

	l4.SetStartGrace(t, 0)
	restart()
	expectHeld(t, routedVIP, "lo", lapsing)

	r.Attract(true)
	must(t, r.Close())
	if r.opts.Hook != l4.HookUserspace {
		must(t, l4.Detach(r.opts.PinDir))
		expectHolder(t, routedVIP, "")
	}
	r.take(t, routedVIP, "lo")
}

// A node that is waiting for its proxied connections to end accepts no new ones.
func TestRoutedAddressesLapseDuringAShutdown(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	s := r.serviceAt(routedVIP, l4.VIPRouted)
	r.Attract(true)
	r.apply(t, s)
	r.node.reach(t, "one", l4.TCP, s.Listen[0])

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- r.Shutdown(ctx) }()
	eventually.True(t, patience, "it stops accepting", func() bool {
		_, err := r.node.tryDial(l4.TCP, s.Listen[0], patience)
		return err != nil
	})
	r.put(t, routedVIP, "lo", shortLease)
	r.apply(t, s)
	expectHeld(t, routedVIP, "lo", lapsing)
	cancel()
	expectError(t, <-done, context.Canceled.Error())
	must(t, r.Close())
	r.take(t, routedVIP, "lo")
}

func TestRoutedAddressesUnderTheKernel(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookTC})
	r.Attract(true)
	s := r.serviceAt(routedVIP, l4.VIPRouted)

	// The only way to the second router is one hop of two.
	r.node.withLink(t, "eth1", func(netlink.Link) error {
		_, clients, _ := net.ParseCIDR("10.8.0.0/16")
		return netlink.RouteAdd(&netlink.Route{Dst: clients, MultiPath: []*netlink.NexthopInfo{
			{Gw: r.router.in(ipv4).AsSlice()}, {Gw: place{back, 254}.in(ipv4).AsSlice()},
		}})
	})
	source := place{9, 2}
	s.Sources = source.addrs()
	for _, f := range families {
		r.router.AddRoute(whole(routedVIP.in(f)).String(), nodeAtBack.in(f).String())
		r.router.AddRoute(whole(source.in(f)).String(), r.node.in(f).String())
	}
	r.apply(t, s)
	r.expectInterfaces(t, "[{eth0 tc} {eth1 tc}]")
	open := []*conn{r.far.reach(t, "one", l4.TCP, s.Listen[0]), r.far.reach(t, "one", l4.TCP, s.Listen[1])}
	r.awaitLoad(t, load{connections: 2})

	s.Sources = nil
	r.apply(t, s)
	expectHeld(t, source, "lo", renewed)
	expectAlive(t, open...)
	r.apply(t)
	eventually.True(t, patience, "the sources go with their flows", func() bool { return holder(t, source.in(ipv4))+holder(t, source.in(ipv6)) == "" })
}

func TestAnOperatorsAddressOnLoopbackIsNotWithdrawn(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	must(t, r.Close())
	r.opts.Logger = slog.New(slog.DiscardHandler)
	r.open(t)

	r.put(t, routedVIP, "lo", 0)
	r.apply(t, r.serviceAt(routedVIP, l4.VIPRouted))
	r.Attract(true)
	r.Attract(false)
	r.apply(t)
	expectHeld(t, routedVIP, "lo", forGood)
	r.take(t, routedVIP, "lo")
}
