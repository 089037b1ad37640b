package l4_test

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

// divert selects among the clients on machines, or among all, for a server that
// goes by "diverted".
func (r *rig) divert(percent int, machines ...*machine) *l4.Divert {
	d := &l4.Divert{Percent: percent, Serve: r.handler("diverted")}
	for _, m := range machines {
		d.Sources = append(d.Sources, whole(m.in(ipv4)), whole(m.in(ipv6)))
	}
	return d
}

func TestDivert(t *testing.T) {
	eachHook(t, allHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		each(t, r.forwards(), func(t *testing.T, forward l4.Forward) {
			t.Run("by source", func(t *testing.T) { r.testDivertBySource(t, forward) })
			t.Run("sticks", func(t *testing.T) { r.testDivertSticks(t, forward) })
		})
		t.Run("by percent", r.testDivertByPercent)
		t.Run("changed under traffic", r.testChangesUnderTraffic)
		t.Run("by family", r.testDivertByFamily)
		t.Run("without backends", r.testDivertWithoutBackends)
		if r.opts.Hook != l4.HookUserspace {
			t.Run("beside a wildcard listener, and once closed", r.testDivertOnSharedPort)
		}
	})
}

func (r *rig) testDivertBySource(t *testing.T, forward l4.Forward) {
	r.settle(t, forward)
	s := service(forward, r.one)
	s.Divert = r.divert(100, r.far)
	r.apply(t, s)
	for _, to := range s.Listen {
		c := r.far.reach(t, "diverted", l4.TCP, to)
		expectEqual(t, "the addresses that Serve sees", c.greeting, greeting{"diverted", c.from().String(), to.String()})
		must(t, c.echo(1<<17))
		r.client.reach(t, "one", l4.TCP, to)
		r.node.reach(t, "one", l4.TCP, to)
	}

	want := load{connections: 4, proxied: 2}
	if r.opts.Hook == l4.HookUserspace {
		want.proxied = 4
	}
	expectEqual(t, "the load", r.load(t), want)
}

func (r *rig) testDivertSticks(t *testing.T, forward l4.Forward) {
	s := service(forward, r.one)
	var balanced, diverted []*conn
	for _, d := range []*l4.Divert{nil, r.divert(100), r.divert(0), r.divert(100), nil} {
		s.Divert = d
		r.apply(t, s)
		if d != nil && d.Percent == 100 {
			diverted = append(diverted, r.connect(t, s, "diverted")...)
		} else {
			balanced = append(balanced, r.connect(t, s, "one")...)
		}
		expectAlive(t, balanced...)
		expectAlive(t, diverted...)
	}

	change(s, r.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
	r.apply(t, s)
	r.expectReset(t, balanced...)
	expectAlive(t, diverted...)
}

// The ports are fixed, and so is the outcome.
func (r *rig) testDivertByPercent(t *testing.T) {
	const ports = 100
	s := service(l4.NAT, r.one)
	each(t, families, func(t *testing.T, f family) {
		selected := map[uint16]bool{}
		for _, percent := range []int{20, 70} {
			s.Divert = r.divert(percent, r.client)
			r.apply(t, s)
			for from := uint16(20_000); from < 20_000+ports; from++ {
				if r.client.serverFor(t, from, natVIP.at(f, port)) == "diverted" {
					selected[from] = true
				} else if selected[from] {
					t.Errorf("port %d was selected by a lower percentage, and not by %d", from, percent)
				}
			}
			if got := len(selected); got < percent-12 || got > percent+12 {
				t.Errorf("%d of %d were diverted, want about %d%%", got, ports, percent)
			}
			for range 8 {
				r.far.reach(t, "one", l4.TCP, natVIP.at(f, port))
			}
		}
	})
}

// An Apply may fall anywhere in a handshake.
func (r *rig) testChangesUnderTraffic(t *testing.T) {
	r.apply(t, service(l4.NAT, r.one, r.two))
	var clients sync.WaitGroup
	var finished atomic.Int32
	machines := []*machine{r.client, r.far, r.node}
	for _, from := range machines {
		clients.Go(func() {
			defer finished.Add(1)
			for i := range 100 {
				c, err := from.tryDial(l4.TCP, natVIP.both(port)[i%2], patience)
				if err == nil {
					err = errors.Join(c.echo(100), c.Close())
				}
				if err != nil {
					t.Errorf("from %v: %v", from, err)
					return
				}
			}
		})
	}
	defer clients.Wait()

	for i := 0; int(finished.Load()) < len(machines); i++ {
		s := service(l4.NAT, r.one, r.two)
		change(s, []*machine{r.one, r.two}[i%2], drain)
		s.Divert = []*l4.Divert{nil, r.divert(50), r.divert(100)}[i%3]
		r.apply(t, s)
		r.stats(t)
	}
}

// The data path holds IPv4 addresses inside IPv6 ones, which must not show.
func (r *rig) testDivertByFamily(t *testing.T) {
	s := service(l4.NAT, r.one)
	for prefix, selected := range map[string]family{"0.0.0.0/0": ipv4, "::/0": ipv6, "::ffff:10.9.9.9/104": ipv4} {
		s.Divert = r.divert(100)
		s.Divert.Sources = []netip.Prefix{netip.MustParsePrefix(prefix)}
		r.apply(t, s)
		for _, f := range families {
			for _, from := range []*machine{r.client, r.node} {
				got := from.dial(t, l4.TCP, natVIP.at(f, port)).server
				expectEqual(t, fmt.Sprintf("%s diverts %s from %v", prefix, f, from), got == "diverted", f == selected)
			}
		}
	}
}

func (r *rig) testDivertWithoutBackends(t *testing.T) {
	s := service(l4.NAT)
	s.Divert = r.divert(100)
	r.apply(t, s)
	r.connect(t, s, "diverted")

	s.Divert = r.divert(100, r.far)
	r.apply(t, s)
	for _, to := range s.Listen {
		r.far.reach(t, "diverted", l4.TCP, to)
		r.client.expectRefused(t, to)
		r.node.expectRefused(t, to)
	}
}

// A selected connection must never get round Serve to the node's own server.
func (r *rig) testDivertOnSharedPort(t *testing.T) {
	r.serveTCP(t, r.node, "node", fmt.Sprint(":", port))
	s := service(l4.NAT, r.node)
	s.Divert = r.divert(100, r.far)
	r.apply(t, s)
	var open []*conn
	for _, to := range s.Listen {
		open = append(open, r.far.reach(t, "diverted", l4.TCP, to), r.client.reach(t, "node", l4.TCP, to))
	}

	must(t, r.Close())
	for _, to := range s.Listen {
		r.far.expectRefused(t, to)
		r.client.reach(t, "node", l4.TCP, to)
	}
	expectAlive(t, open...)
}
