package l4_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

func TestForwarding(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		t.Run("every way", r.testEveryWay)
		t.Run("source addresses", r.testSourceAddresses)
		t.Run("other ports are the host's", r.testOtherPorts)
	})
}

func (r *rig) testEveryWay(t *testing.T) {
	// from is the address that the backend must see.
	for _, way := range []struct {
		forward         l4.Forward
		client, backend *machine
		from            place
	}{
		{l4.NAT, r.client, r.one, r.node.place},
		{l4.NAT, r.client, r.three, nodeAtBack},
		{l4.NAT, r.client, r.far, r.node.place},
		{l4.NAT, r.far, r.one, r.node.place},
		{l4.NAT, r.far, r.three, nodeAtBack},
		{l4.NAT, r.three, r.one, r.node.place}, // in on eth0, and back on eth1
		{l4.NAT, r.one, r.one, r.node.place},
		{l4.NAT, r.far, r.far, r.node.place},
		{l4.DSR, r.client, r.one, r.client.place},
		{l4.DSR, r.client, r.three, r.client.place},
		{l4.DSR, r.far, r.one, r.far.place},
	} {
		t.Run(fmt.Sprintf("%s from %v to %v", way.forward, way.client, way.backend), func(t *testing.T) {
			r.applyWithUDP(t, service(way.forward, way.backend))
			eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
				c := way.client.reach(t, way.backend.String(), protocol, vips[way.forward].at(f, port))
				expectEqual(t, "the backend's peer", c.seenAs().Addr(), way.from.in(f))
				expectEqual(t, "proxied connections", r.load(t).proxied, 0)
				if protocol == l4.TCP {
					must(t, c.echo(1<<17))
				}
			})
		})
	}
	r.expectInterfaces(t, fmt.Sprintf("[{eth0 %s} {eth1 %[1]s}]", r.opts.Hook))
}

func (r *rig) testSourceAddresses(t *testing.T) {
	first, second := place{front, 110}, place{front, 111}
	s := service(l4.NAT, r.one)
	s.Sources = slices.Concat(first.addrs(), second.addrs())
	r.applyWithUDP(t, s)

	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		seen := map[netip.Addr]int{}
		for range 32 {
			seen[r.client.reach(t, "one", protocol, natVIP.at(f, port)).seenAs().Addr()]++
		}
		if len(seen) != 2 || seen[first.in(f)] == 0 || seen[second.in(f)] == 0 {
			t.Errorf("the backend saw %v, want the two sources", seen)
		}
	})
}

func (r *rig) testOtherPorts(t *testing.T) {
	r.applyWithUDP(t, service(l4.NAT, r.one))
	r.serve(t, r.node, "node", natVIP.both(22)...)
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		r.client.reach(t, "node", protocol, natVIP.at(f, 22))
		r.node.reach(t, "one", protocol, r.one.at(f, port))
	})
}

func TestBalancing(t *testing.T) {
	eachHook(t, []l4.Hook{l4.HookXDP, l4.HookUserspace}, func(t *testing.T, r *rig) {
		each(t, r.forwards(), func(t *testing.T, forward l4.Forward) {
			t.Run("least-conn", func(t *testing.T) { r.testLeastConn(t, forward) })
			t.Run("maglev", func(t *testing.T) { r.testMaglev(t, forward) })
			t.Run("draining", func(t *testing.T) { r.testDraining(t, forward) })
		})
		t.Run("statistics", r.testStatistics)
	})
}

// The node's own connections are proxied, and must weigh as much as the kernel's.
func (r *rig) testLeastConn(t *testing.T, forward l4.Forward) {
	s := service(forward, r.one, r.two)
	s.Balance = l4.LeastConn
	change(s, r.two, func(b *l4.Backend) { b.Weight = 3 })
	r.apply(t, s)
	r.awaitLoad(t, load{})

	taken := map[string]int{}
	for round := 1; round <= 10; round++ {
		for i := range 4 {
			from := []*machine{r.client, r.node, r.far}[(round+i)%3]
			taken[from.dial(t, l4.TCP, s.Listen[0]).server]++
		}
		if taken["one"] != round {
			t.Fatalf("the backends have %v, want 1 to 3", taken)
		}
	}
}

func (r *rig) testMaglev(t *testing.T, forward l4.Forward) {
	s := service(forward, r.one, r.two)
	change(s, r.two, func(b *l4.Backend) { b.Weight = 4 })
	r.apply(t, s)

	taken := map[string]int{}
	for i := range 200 {
		taken[r.client.dial(t, l4.TCP, s.Listen[i%2]).server]++
	}
	// The mean is 40, and the deviation 5.7.
	if taken["one"] < 10 || taken["one"] > 72 {
		t.Errorf("the backends have %v, want about 1 to 4", taken)
	}
}

func (r *rig) testDraining(t *testing.T, forward l4.Forward) {
	r.applyWithUDP(t, service(forward, r.one))
	var open []*conn
	for _, protocol := range protocols {
		for _, to := range vips[forward].both(port) {
			open = append(open, r.client.reach(t, "one", protocol, to))
		}
	}

	s := service(forward, r.one, r.two)
	s.Name = "renamed"
	change(s, r.one, drain)
	r.applyWithUDP(t, s)
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		for range 8 {
			r.client.reach(t, "two", protocol, vips[forward].at(f, port))
		}
	})

	change(s, r.two, drain)
	r.applyWithUDP(t, s)
	before := r.stats(t).Resets["no_backend"]
	for _, to := range s.Listen {
		r.client.expectRefused(t, to)
	}
	expectEqual(t, "refusals", r.stats(t).Resets["no_backend"]-before, 2)

	expectAlive(t, open...)
	for _, c := range open {
		if _, udp := c.Conn.(*net.UDPConn); udp {
			must(t, c.awaitGreeting(patience))
			expectEqual(t, "the server of an old UDP flow", c.server, "one")
		}
	}

	r.apply(t)
	expectEqual(t, "refusals, once the service has gone", r.stats(t).Resets["no_backend"]-before, 2)
}

func (r *rig) testStatistics(t *testing.T) {
	const size = 100_000
	s := service(l4.NAT, r.three)
	r.apply(t, s)
	c := r.client.dial(t, l4.TCP, s.Listen[1])
	must(t, c.echo(size))

	all := r.stats(t).Backends
	expectEqual(t, "the idle backend", all[0], l4.BackendStats{Service: "nat", Address: r.three.at(ipv4, port)})
	if got := all[1]; got.Connections != 1 || got.Opened != 1 || got.Bytes < 2*size || got.Replies == 0 || got.Packets <= got.Replies {
		t.Errorf("the backend in use has %+v", got)
	}

	must(t, c.Conn.(*net.TCPConn).CloseWrite())
	_, err := io.ReadAll(c)
	must(t, err)
	must(t, r.ending(t, c))
	r.awaitLoad(t, load{})
}
