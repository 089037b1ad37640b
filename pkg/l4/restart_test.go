package l4_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/pkg/l4"
)

func TestRestart(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	source := place{front, 110}
	nat, dsr := service(l4.NAT, r.one, r.two), service(l4.DSR, r.three)
	nat.Sources = source.addrs()
	change(nat, r.one, func(b *l4.Backend) { b.Weight, b.Note = 7, "ready" })
	change(nat, r.two, func(b *l4.Backend) { b.Weight, b.Note = 0, "draining" })
	r.applyWithUDP(t, nat, dsr)

	var open []*conn
	openMore := func() {
		for _, protocol := range protocols {
			for _, f := range families {
				open = append(open, r.far.reach(t, "one", protocol, natVIP.at(f, port)), r.far.reach(t, "three", protocol, dsrVIP.at(f, port)))
			}
		}
		expectAlive(t, open...)
	}
	openMore()
	proxied := r.node.reach(t, "one", l4.TCP, nat.Listen[0])

	t.Log("closed")
	must(t, r.Close())
	r.expectReset(t, proxied)
	r.node.expectRefused(t, nat.Listen[0])
	openMore()

	t.Log("opened, with nothing applied")
	r.opts.Hook = l4.HookTC
	r.open(t)
	adopted := r.Backends(l4.TCP, nat.Listen[0])
	slices.SortFunc(adopted, func(a, b l4.Backend) int { return a.Address.Compare(b.Address) })
	expectEqual(t, "the adopted backends", fmt.Sprint(adopted), fmt.Sprint([]l4.Backend{
		{Address: r.one.at(ipv4, port), Weight: 7, Note: "ready"},
		{Address: r.two.at(ipv4, port), Note: "draining"},
		{Address: r.one.at(ipv6, port), Note: "ready"},
		{Address: r.two.at(ipv6, port), Note: "draining"},
	}))
	expectEqual(t, "the backends of an unknown address", len(r.Backends(l4.TCP, natVIP.at(ipv4, 81))), 0)
	openMore()

	t.Log("a first Apply that fails")
	expectError(t, r.Apply([]l4.Service{service(l4.DSR, r.far)}), "behind the router")
	openMore()

	t.Log("applied at the other hook")
	r.applyWithUDP(t, nat, dsr)
	r.expectInterfaces(t, "[{eth0 tc} {eth1 tc}]")
	expectEqual(t, "XDP is on eth0", r.node.hasXDP(t, "eth0"), false)
	expectEqual(t, "the applied backends", fmt.Sprint(r.Backends(l4.UDP, nat.Listen[1])), fmt.Sprint(nat.Backends))
	openMore()
	expectEqual(t, "the load", r.load(t), load{connections: len(open)})
	r.node.reach(t, "one", l4.TCP, nat.Listen[0])

	t.Log("restarted without one service, and with fewer interfaces")
	must(t, r.Close())
	r.opts.Hook, r.opts.Interfaces = l4.HookXDP, []string{"eth0"}
	r.open(t)
	r.applyWithUDP(t, dsr)
	r.expectInterfaces(t, "[{eth0 xdp}]")
	for _, c := range open {
		if c.server == "three" {
			expectAlive(t, c)
		} else if c.LocalAddr().Network() == "tcp" {
			r.expectReset(t, c)
		}
	}
	expectHolder(t, natVIP, "")
	expectHolder(t, source, "")

	t.Log("detached")
	must(t, r.Close())
	must(t, l4.Detach(r.opts.PinDir))
	expectHolder(t, dsrVIP, "")
	expectEqual(t, "XDP is on eth0", r.node.hasXDP(t, "eth0"), false)
}

// Another node, or this one with its flows lost, must send a client to the same backend.
func TestMaglevPicksAlikeFromScratch(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	r.holdVIPs(t)
	picks := func(machines ...*machine) (servers []string) {
		s := service(l4.DSR, machines...)
		change(s, r.two, func(b *l4.Backend) { b.Weight = 2 })
		r.apply(t, s)
		for i := range uint16(64) {
			servers = append(servers, r.client.serverFor(t, 20_000+i, s.Listen[i%2]))
		}
		return servers
	}
	first := picks(r.one, r.two, r.three)
	expectEqual(t, "the servers in use", len(slices.Compact(slices.Sorted(slices.Values(first)))), 3)

	must(t, r.Close())
	must(t, l4.Detach(r.opts.PinDir))
	r.opts.Hook = l4.HookTC
	r.open(t)
	expectEqual(t, "the picks", fmt.Sprint(picks(r.three, r.one, r.two)), fmt.Sprint(first))
}

func (m *machine) hasXDP(t *testing.T, name string) (attached bool) {
	t.Helper()
	m.withLink(t, name, func(link netlink.Link) error {
		attached = link.Attrs().Xdp != nil && link.Attrs().Xdp.Attached
		return nil
	})
	return attached
}
