package maps

import (
	"net/netip"

	"github.com/lbd/lbd/pkg/internal/datapath"
)

// Listeners returns the listen addresses that the data path pinned in dir serves, also
// if an earlier release pinned it. It returns none if nothing is pinned there.
func Listeners(dir string) (tcp, udp []netip.AddrPort, err error) {
	listeners, err := datapath.PinnedListeners(dir)
	for _, l := range listeners {
		if l.UDP {
			udp = append(udp, l.Address)
		} else {
			tcp = append(tcp, l.Address)
		}
	}
	return tcp, udp, err
}
