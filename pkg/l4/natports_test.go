package l4

import (
	"net/netip"
	"slices"
	"testing"
)

func TestSparePortsAreNeitherNATPortsNorListenPorts(t *testing.T) {
	usual, listen := PortRange{32768, 60999}, netip.MustParseAddrPort("10.0.0.1:60990")
	plain := Service{Listen: []netip.AddrPort{listen}}
	sourced := plain
	sourced.Sources = []netip.Addr{listen.Addr()}

	for name, c := range map[string]struct {
		configured []PortRange
		ephemeral  PortRange
		// lost is how many ports NAT gives up.
		lost int
	}{
		"the defaults":             {nil, usual, 0},
		"NAT has the ephemeral":    {[]PortRange{usual}, usual, 0},
		"NAT has all but 100":      {[]PortRange{{1124, 65535}}, usual, spareCount - 100},
		"NAT has all":              {[]PortRange{unprivileged}, usual, spareCount},
		"every port is ephemeral":  {nil, unprivileged, spareCount},
		"few ports are ephemeral":  {nil, PortRange{60980, 60999}, spareCount - 19},
		"some are privileged ones": {[]PortRange{{1024, 65000}}, PortRange{600, 2000}, 0},
	} {
		frontends := newFrontends([]Service{sourced}, nil, "")
		spare, nat := sparePorts(c.configured, c.ephemeral, frontends), natPorts(c.configured, c.ephemeral, frontends)
		unsafe := slices.ContainsFunc(spare, func(port uint16) bool {
			return port < unprivileged.First || port == listen.Port() || slices.Contains(nat, port)
		})
		lost := len(natPorts(c.configured, c.ephemeral, newFrontends([]Service{plain}, nil, ""))) - len(nat)
		if unsafe || len(slices.Compact(spare)) != spareCount || lost != c.lost {
			t.Errorf("%s: NAT gives up %d ports, want %d; the spare ones are %v", name, lost, c.lost, spare)
		}
	}
}
