package l4

import (
	"net/netip"
	"testing"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/vip"
)

// A renewal that crosses a link's going down puts the address back on that link.
func TestAnIPv6AddressLeavesALinkThatIsDown(t *testing.T) {
	const eth0 = 2
	for _, c := range []struct {
		addr      string
		up, moves bool
	}{{"fd00::100", false, true}, {"fd00::100", true, false}, {"10.0.0.100", false, false}} {
		addr := netip.MustParseAddr(c.addr)
		a := addresses{owned: map[netip.Addr]int{addr: eth0}}
		link, moves := a.linkToAddTo(&network{
			links: map[int]netview.Link{eth0: {Up: c.up}},
			held:  map[netip.Addr]vip.Address{addr: {Addr: addr, Link: eth0}},
		}, addr)
		if moves != c.moves || moves && link != loopback {
			t.Errorf("%+v: got link %d and %t", c, link, moves)
		}
	}
}
