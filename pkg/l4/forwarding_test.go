package l4_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

func TestForwarding(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		t.Run("every way", r.testEveryWay)
		t.Run("source addresses", r.testSourceAddresses)
		t.Run("other ports are the host's", r.testOtherPorts)
		t.Run("to another port", r.testPortChange)
		t.Run("a backend's refusal reaches the client", r.testClosedPort)
		t.Run("dsr to a backend named in the other family", r.testDSRAcrossFamilies)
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
	expectEqual(t, "a warning about veths", r.log.ofVeths.Load() > 0, r.opts.Hook == l4.HookXDP)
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

func (r *rig) testPortChange(t *testing.T) {
	r.serve(t, r.two, "two", r.two.both(8080)...)
	s := service(l4.NAT)
	s.Backends = backends(r.two.both(8080)...)
	r.applyWithUDP(t, s)
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		c := r.client.reach(t, "two", protocol, natVIP.at(f, port))
		expectEqual(t, "the backend's own end", c.local, r.two.at(f, 8080).String())
	})
}

// Over UDP the refusal is an ICMP error, which quotes the translated datagram.
func (r *rig) testClosedPort(t *testing.T) {
	s := service(l4.NAT)
	s.Backends = backends(r.two.both(9)...)
	r.applyWithUDP(t, s)
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		if _, err := r.far.tryDial(protocol, natVIP.at(f, port), patience); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

// Under dsr a backend's address only leads to its MAC.
func (r *rig) testDSRAcrossFamilies(t *testing.T) {
	each(t, families, func(t *testing.T, named family) {
		s := service(l4.DSR)
		s.Backends = backends(r.two.at(named, port))
		r.apply(t, s)
		var open []*conn
		for _, to := range s.Listen {
			c := r.client.reach(t, "two", l4.TCP, to)
			expectEqual(t, "the backend's peer", c.seenAs(), c.from())
			open = append(open, c)
		}
		r.apply(t, service(l4.DSR))
		r.expectReset(t, open...)
	})
}

func TestNATPorts(t *testing.T) {
	ports := l4.PortRange{First: 2000, Last: 2007}
	r := newRig(t, l4.Options{Hook: l4.HookXDP, NATPorts: []l4.PortRange{ports}})
	r.holdVIPs(t)
	greedy := l4.Service{Name: "greedy"}
	for p := ports.First; p <= ports.Last; p++ {
		greedy.Listen = append(greedy.Listen, natVIP.at(ipv4, p))
	}
	expectError(t, r.Apply([]l4.Service{greedy}), "the listen ports take all the NAT ports")

	// Each backend has the whole range to itself.
	var open []*conn
	s := service(l4.NAT)
	for _, m := range []*machine{r.one, r.two} {
		for i := range s.Backends {
			drain(&s.Backends[i])
		}
		s.Backends = append(s.Backends, backends(m.both(port)...)...)
		r.apply(t, s)
		for range 8 {
			c := r.client.reach(t, m.String(), l4.TCP, s.Listen[0])
			if got := c.seenAs().Port(); got < ports.First || got > ports.Last {
				t.Errorf("the backend saw port %d, want one of %v", got, ports)
			}
			open = append(open, c)
		}
	}

	r.client.expectRefused(t, s.Listen[0])
	expectEqual(t, "the drops for want of a port", r.stats(t).Drops["no_nat_port"], 1)
	expectAlive(t, open...)
}

func TestNATLeavesTheNodesOwnConnectionsAlone(t *testing.T) {
	each(t, kernelHooks, func(t *testing.T, hook l4.Hook) {
		const older, newer, free = 2000, 2001, 2002
		r := newRig(t, l4.Options{Hook: hook, NATPorts: []l4.PortRange{{First: older, Last: free}}})
		r.holdVIPs(t)
		s := service(l4.NAT, r.one)
		var own []*conn
		for _, backend := range s.Backends {
			own = append(own, r.node.dialFrom(t, older, backend.Address))
		}
		r.apply(t, s)
		for _, backend := range s.Backends {
			own = append(own, r.node.dialFrom(t, newer, backend.Address))
		}

		for _, listen := range s.Listen {
			expectEqual(t, "the NAT port", r.client.reach(t, r.one.String(), l4.TCP, listen).seenAs().Port(), free)
			r.client.expectRefused(t, listen)
		}
		expectAlive(t, own...)
	})
}
