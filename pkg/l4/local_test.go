package l4_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

func TestProxying(t *testing.T) {
	eachHook(t, allHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		t.Run("client on the node", r.testLocalClient)
		t.Run("backend on the node", r.testLocalBackend)
		t.Run("other family", r.testOtherFamily)
		t.Run("a refusing backend is passed over", r.testRefusingBackend)
		t.Run("listening on loopback", r.testLoopbackListen)
		if r.opts.Hook == l4.HookUserspace {
			t.Run("listening on the wildcard", r.testWildcardListen)
		} else {
			t.Run("sharing a wildcard listener's port", r.testSharedPort)
		}
	})
}

// expectProxied starts from no services, and makes a connection of each kind.
func (r *rig) expectProxied(t *testing.T, s l4.Service, server string, from *machine) {
	t.Helper()
	r.applyWithUDP(t, l4.Service{Name: s.Name, Listen: s.Listen})
	r.applyWithUDP(t, s)
	var open int
	for _, protocol := range protocols {
		for _, to := range s.Listen {
			c := from.reach(t, server, protocol, to)
			if protocol == l4.TCP {
				must(t, c.echo(1<<17))
			}
			open++
			r.awaitLoad(t, load{open, open})
		}
	}
}

func (r *rig) testLocalClient(t *testing.T) {
	each(t, r.forwards(), func(t *testing.T, forward l4.Forward) {
		r.expectProxied(t, service(forward, r.one), "one", r.node)
	})
}

func (r *rig) testLocalBackend(t *testing.T) {
	for name, addresses := range map[string][]netip.AddrPort{
		"same port":  r.node.both(port),
		"other port": r.node.both(8080),
		"loopback":   addrPorts("127.0.0.1:8080", "[::1]:8080"),
	} {
		for _, from := range []*machine{r.far, r.node} {
			t.Run(fmt.Sprint(name, " from ", from), func(t *testing.T) {
				r.serve(t, r.node, "node", addresses...)
				s := service(l4.NAT)
				s.Backends = backends(addresses...)
				r.expectProxied(t, s, "node", from)
			})
		}
	}
}

func (r *rig) testOtherFamily(t *testing.T) {
	for listen, other := range map[family]family{ipv4: ipv6, ipv6: ipv4} {
		t.Run(string(listen), func(t *testing.T) {
			vip := natVIP.at(listen, port)
			s := l4.Service{Name: "mixed", Listen: []netip.AddrPort{vip}, Backends: backends(r.one.at(other, port), r.two.at(listen, port))}
			change(s, r.two, drain)
			r.expectProxied(t, s, "one", r.client)

			change(s, r.two, func(b *l4.Backend) { b.Weight = 1 })
			r.applyWithUDP(t, s)
			for i := range 16 {
				r.client.reach(t, "two", protocols[i%2], vip)
			}
		})
	}
}

func (r *rig) testRefusingBackend(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Backends = append(s.Backends, backends(r.node.both(8080)...)...)
	r.apply(t, s)
	for i := range 16 {
		r.node.reach(t, "one", l4.TCP, s.Listen[i%2])
		r.client.reach(t, "one", l4.TCP, s.Listen[i%2])
	}
}

func (r *rig) testLoopbackListen(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Listen = addrPorts("127.0.0.1:6443", "[::1]:6443")
	r.expectProxied(t, s, "one", r.node)
}

func (r *rig) testWildcardListen(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Listen = r.node.both(6443)
	r.apply(t, s)
	s.Listen = addrPorts("0.0.0.0:6443", "[::]:6443")
	expectError(t, r.Apply([]l4.Service{s}), `0.0.0.0:6443 of service "nat" covers 10.1.0.1:6443 of "nat"`)
	r.apply(t)
	r.applyWithUDP(t, s)
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		r.client.reach(t, "one", protocol, r.node.at(f, 6443))
		r.client.reach(t, "one", protocol, nodeAtBack.at(f, 6443))
	})

	for _, itself := range append(r.node.both(6443), addrPorts("127.0.0.2:6443", "[::1]:6443")...) {
		s.Backends = backends(itself)
		expectError(t, r.Apply([]l4.Service{s}), fmt.Sprintf(`backend %v is this node, where "nat" listens`, itself))
	}
}

// This is a control-plane node, whose own apiserver has the service's port.
func (r *rig) testSharedPort(t *testing.T) {
	r.serveTCP(t, r.node, "node", fmt.Sprint(":", port))
	s := service(l4.NAT, r.node)
	r.apply(t, s)
	var open []*conn
	for _, to := range s.Listen {
		direct := r.far.reach(t, "node", l4.TCP, to)
		expectEqual(t, "the backend's peer", direct.seenAs(), direct.from())
		open = append(open, direct, r.node.reach(t, "node", l4.TCP, to))
	}
	r.awaitLoad(t, load{connections: 4, proxied: 2})

	s = service(l4.NAT, r.node, r.one)
	change(s, r.node, drain)
	r.apply(t, s)
	for _, to := range s.Listen {
		r.far.reach(t, "one", l4.TCP, to)
		r.node.reach(t, "one", l4.TCP, to)
	}
	expectAlive(t, open...)
}

func TestBackendsBeyondTheNamedInterfacesAreProxied(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP, Interfaces: []string{"eth0"}})
	r.holdVIPs(t)
	r.expectProxied(t, service(l4.NAT, r.three), "three", r.client)

	// Under dsr no reply has to be seen, so XDP leaves the sending to tc.
	r.applyWithUDP(t, service(l4.DSR, r.three))
	eachKind(t, func(t *testing.T, protocol l4.Protocol, f family) {
		c := r.client.reach(t, "three", protocol, dsrVIP.at(f, port))
		expectEqual(t, "the backend's peer", c.seenAs(), c.from())
	})

	// What comes in on eth1 meets no data path.
	r.three.AddRoute(whole(natVIP.in(ipv4)).String(), nodeAtBack.in(ipv4).String())
	r.three.AddRoute(whole(natVIP.in(ipv6)).String(), nodeAtBack.in(ipv6).String())
	r.expectProxied(t, service(l4.NAT, r.one), "one", r.three)
	r.expectInterfaces(t, "[{eth0 xdp}]")
}
