package netview

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

var gateway2, gateway3 = net.ParseIP("10.0.0.2"), net.ParseIP("10.0.0.3")

func addRoutes(t *testing.T, link int) {
	t.Helper()
	for _, r := range []netlink.Route{
		{Dst: cidr("10.1.0.0/16"), Gw: gateway3, Priority: 20},
		{Dst: cidr("10.1.0.0/16"), Gw: gateway2, Priority: 10, MTU: 1300},
		{Dst: cidr("10.2.0.0/16"), LinkIndex: link, Via: &netlink.Via{AddrFamily: unix.AF_INET6, Addr: net.ParseIP("fd00::2")}},
		{Dst: cidr("10.3.0.0/16"), MultiPath: []*netlink.NexthopInfo{{Gw: gateway2}, {Gw: gateway3}}},
		{Dst: cidr("10.4.0.0/16"), Type: unix.RTN_BLACKHOLE},
		{Dst: cidr("10.5.0.0/16"), Gw: gateway2, Priority: 1},
		{Dst: cidr("10.5.0.0/16"), Gw: gateway3, Priority: 2, Tos: 0x10},
		{Dst: cidr("10.6.0.0/16"), Gw: gateway3, Table: 1000},
		{Dst: cidr("::/0"), Gw: net.ParseIP("fd00::2"), MTU: 1350},
		{Dst: cidr("fd04::/64"), Type: unix.RTN_UNREACHABLE},
	} {
		if err := netlink.RouteAdd(&r); err != nil {
			t.Fatalf("add %v: %v", r, err)
		}
	}
}

func TestUplinksAreTheLinksWithAGateway(t *testing.T) {
	onNode(t, func(n network) {
		table, err := Routes()
		if len(table.Uplinks) != 0 || err != nil {
			t.Errorf("without a gateway, got %v, %v", table.Uplinks, err)
		}
		must(t, netlink.RouteAdd(&netlink.Route{Dst: cidr("10.3.0.0/16"), MultiPath: []*netlink.NexthopInfo{{Gw: gateway2}, {Gw: gateway3}}}))
		if table, err = Routes(); !slices.Equal(table.Uplinks, []int{n.index}) || err != nil {
			t.Errorf("got %v, %v; want only %d", table.Uplinks, err, n.index)
		}
	})
}

func TestRouteTo(t *testing.T) {
	onNode(t, func(n network) {
		addRoutes(t, n.index)
		n.node.AddAddress("eth0", "10.0.0.9/32")
		rule := netlink.NewRule()
		rule.Src, rule.Table = cidr("10.0.0.9/32"), 1000
		must(t, netlink.RuleAdd(rule))

		var none netip.Addr
		own4, own6 := ip("10.0.0.1"), ip("fd00::1")
		for _, c := range []struct {
			dst, src netip.Addr
			want     Path
		}{
			{own4, none, Path{Local: true, Link: 1, Source: own4}},
			{own6, none, Path{Local: true, Link: 1, Source: own6}},
			{ip("10.0.0.2"), none, Path{Link: n.index, Source: own4}},
			{ip("10.0.0.2"), ip("10.0.0.77"), Path{Link: n.index, Source: ip("10.0.0.77")}},
			{ip("10.1.0.1"), none, Path{Link: n.index, Gateway: ip("10.0.0.2"), Source: own4, MTU: 1300}},
			{ip("10.2.0.1"), none, Path{Link: n.index, Gateway: ip("fd00::2"), Source: own4}},
			{ip("10.6.0.1"), ip("10.0.0.9"), Path{Link: n.index, Gateway: ip("10.0.0.3"), Source: ip("10.0.0.9")}},
			{ip("fd00::2"), ip("fd00::77"), Path{Link: n.index, Source: ip("fd00::77")}},
			{ip("fd01::1"), none, Path{Link: n.index, Gateway: ip("fd00::2"), Source: own6, MTU: 1350}},
		} {
			if got, err := RouteTo(c.dst, c.src); got != c.want || err != nil {
				t.Errorf("to %s from %s: got %+v, %v; want %+v", c.dst, c.src, got, err, c.want)
			}
		}
		for _, dst := range []string{"10.4.0.1", "10.6.0.1", "10.0.0.255", "fd04::1"} {
			if got, err := RouteTo(ip(dst), none); err == nil || !strings.Contains(err.Error(), dst) {
				t.Errorf("to %s: got %+v, %v; want an error that names it", dst, got, err)
			}
		}
	})
}

func TestRoutesHoldTheBestLiveRouteOfEachPrefix(t *testing.T) {
	onNode(t, func(n network) {
		addRoutes(t, n.index)
		must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "unplugged", Flags: net.FlagUp}, PeerName: "off"}))
		must(t, netlink.RouteAdd(&netlink.Route{Dst: cidr("10.1.0.0/16"), LinkIndex: linkNamed(t, "unplugged").Attrs().Index}))

		table, err := Routes()
		must(t, err)
		got := slices.DeleteFunc(slices.Collect(maps.Values(table.Routes)), func(r Route) bool { return r.Prefix.Addr().IsLinkLocalUnicast() })
		slices.SortFunc(got, func(a, b Route) int { return a.Prefix.Compare(b.Prefix) })
		want := []Route{
			{Prefix: prefix("10.0.0.0/24"), Simple: true, Link: n.index},
			{Prefix: prefix("10.1.0.0/16"), Simple: true, Link: n.index, Gateway: ip("10.0.0.2"), MTU: 1300},
			{Prefix: prefix("10.2.0.0/16"), Simple: true, Link: n.index, Gateway: ip("fd00::2")},
			{Prefix: prefix("10.3.0.0/16")},
			{Prefix: prefix("10.4.0.0/16")},
			{Prefix: prefix("10.5.0.0/16")},
			{Prefix: prefix("::/0"), Simple: true, Link: n.index, Gateway: ip("fd00::2"), MTU: 1350},
			{Prefix: prefix("fd00::/64"), Simple: true, Link: n.index},
			{Prefix: prefix("fd04::/64")},
		}
		if !slices.Equal(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	})
}

// These routes need kernel options that may be off, so they are made by hand.
func TestRoutesThatAMirrorCannotFollow(t *testing.T) {
	route := func(srcLen uint8, metric uint32, encap []byte) entry {
		header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET6, Type: unix.RTN_UNICAST, Src_len: srcLen}}
		e, err := newEntry(header, attributes{
			unix.RTA_OIF: nl.Uint32Attr(2), unix.RTA_PRIORITY: nl.Uint32Attr(metric), unix.RTA_ENCAP_TYPE: encap,
		})
		must(t, err)
		return e
	}
	for name, c := range map[string]struct {
		entries []entry
		simple  bool
	}{
		"plain":                 {[]entry{route(0, 1, nil)}, true},
		"encapsulated":          {[]entry{route(0, 1, nl.Uint16Attr(unix.LWTUNNEL_ENCAP_IP))}, false},
		"source-specific last":  {[]entry{route(0, 1, nil), route(64, 2, nil)}, false},
		"source-specific first": {[]entry{route(64, 2, nil), route(0, 1, nil)}, false},
		"tied":                  {[]entry{route(0, 2, nil), route(0, 2, nil)}, false},
		"tied, then beaten":     {[]entry{route(0, 2, nil), route(0, 2, nil), route(0, 1, nil)}, true},
	} {
		if got := bestRoutes(c.entries); len(got) != 1 || got[c.entries[0].Prefix].Simple != c.simple {
			t.Errorf("%s: got %+v, want one with Simple %v", name, got, c.simple)
		}
	}
}

func TestPolicyRules(t *testing.T) {
	onNode(t, func(network) {
		for name, c := range map[string]struct {
			edit   func(*netlink.Rule)
			v4, v6 bool
		}{
			"by source":       {func(r *netlink.Rule) { r.Src = cidr("10.0.0.0/24") }, true, false},
			"by IPv6 source":  {func(r *netlink.Rule) { r.Family, r.Src = unix.AF_INET6, cidr("fd00::/64") }, false, true},
			"marked":          {func(r *netlink.Rule) { r.Mark = 0x200 }, false, false},
			"not marked":      {func(r *netlink.Rule) { r.Mark, r.Invert = 0x200, true }, true, false},
			"a bit clear":     {func(r *netlink.Rule) { r.Mask = new(uint32(0x200)) }, true, false},
			"to main":         {func(r *netlink.Rule) { r.Table = unix.RT_TABLE_MAIN }, false, false},
			"default, sooner": {func(r *netlink.Rule) { r.Table = unix.RT_TABLE_DEFAULT }, true, false},
			"blackhole":       {func(r *netlink.Rule) { r.Table, r.Type = 0, unix.RTN_BLACKHOLE }, true, false},
		} {
			rule := netlink.NewRule()
			rule.Priority, rule.Table = 100, 7
			c.edit(rule)
			must(t, netlink.RuleAdd(rule))
			if got, err := Routes(); got.Policy4 != c.v4 || got.Policy6 != c.v6 || err != nil {
				t.Errorf("%s: got %v, %v, %v; want %v, %v", name, got.Policy4, got.Policy6, err, c.v4, c.v6)
			}
			must(t, netlink.RuleDel(rule))
		}
	})
}
