package l4_test

import (
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

// tunnelToFar makes far a backend for ipip.
func (r *rig) tunnelToFar(t *testing.T) {
	t.Helper()
	for _, f := range families {
		r.far.HoldVIP(dsrVIP.in(f).String())
		for _, outer := range families {
			r.far.Unwrap(r.node.in(outer), dsrVIP.in(f))
		}
	}
	must(t, r.lab.Err())
	r.serve(t, r.far, "far", dsrVIP.both(port)...)
}

func TestIPIP(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		r.tunnelToFar(t)

		for i, outer := range families {
			s := l4.Service{Name: "ipip", Listen: dsrVIP.both(port), Forward: l4.IPIP, Backends: backends(r.far.at(outer, port))}
			room := func(mtu int) int { return mtu - map[family]int{ipv4: 20, ipv6: 40}[outer] }
			// A client remembers an MTU, so each family of backend gets another.
			client := &machine{r.lab.Host("client-" + string(outer)), place{front, 3 + i}}
			r.front.Join(client.Host, "eth0", client.prefixes()...)

			t.Run("to a backend in "+string(outer), func(t *testing.T) {
				r.applyWithUDP(t, s)
				var open []*conn
				for _, vip := range s.Listen {
					session, c := client.reach(t, "far", l4.UDP, vip), client.reach(t, "far", l4.TCP, vip)
					expectEqual(t, "the backend's UDP peer", session.seenAs(), session.from())
					expectEqual(t, "the backend's TCP peer", c.seenAs(), c.from())
					open = append(open, c)
				}
				transfer := func(what string, mtu int) {
					for i, c := range open {
						must(t, c.echo(1<<17))
						expectEqual(t, what, client.routeTo(t, s.Listen[i].Addr()).MTU, mtu)
					}
				}
				transfer("the client's MTU", room(1500))
				r.router.narrow(t, r.far.in(outer), 1400)
				transfer("the client's MTU, with less beyond the router", room(1400))

				s.Backends = nil
				r.apply(t, s)
				r.expectReset(t, open...)
			})
		}

		local := l4.Service{Name: "ipip", Listen: dsrVIP.both(port), Forward: l4.IPIP, Backends: backends(r.node.at(ipv4, port))}
		expectError(t, r.Apply([]l4.Service{local}), "backend 10.1.0.1:80 is this node, which ipip cannot forward to; use forward: nat")
	})
}
