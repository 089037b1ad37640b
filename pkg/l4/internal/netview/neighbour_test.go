package netview

import (
	"maps"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

var wrongMAC = MAC{2, 0, 0, 0, 0, 9}

func setNeighbour(t *testing.T, hop Hop, n netlink.Neigh) {
	t.Helper()
	n.LinkIndex, n.IP, n.HardwareAddr = hop.Link, hop.Address.AsSlice(), wrongMAC[:]
	must(t, netlink.NeighSet(&n))
}

// resolveUntil does as a balancer would: it resolves hop whenever that is absent
// or stale, and looks again only when the watcher says so.
func resolveUntil(t *testing.T, hop Hop, want MAC) {
	t.Helper()
	w, err := Watch()
	must(t, err)
	defer w.Close()
	for timeout := time.After(patience); ; {
		all, err := Neighbours()
		must(t, err)
		got, known := all[hop]
		if got == (Neighbour{MAC: want}) {
			return
		}
		if !known || got.Stale {
			must(t, Resolve(hop.Link, hop.Address))
		}
		select {
		case <-w.Neighbours:
		case <-timeout:
			t.Fatalf("%v is %+v, want %s", hop, got, want)
		}
	}
}

func TestNeighboursAreThoseWithAUsableMAC(t *testing.T) {
	onNode(t, func(n network) {
		stale, permanent := Hop{n.index, ip("10.0.0.3")}, Hop{n.index, ip("fd00::4")}
		setNeighbour(t, stale, netlink.Neigh{State: netlink.NUD_STALE})
		setNeighbour(t, permanent, netlink.Neigh{State: netlink.NUD_PERMANENT})
		setNeighbour(t, Hop{n.index, ip("10.0.0.5")}, netlink.Neigh{State: netlink.NUD_FAILED})
		must(t, Resolve(n.index, ip("10.0.0.6")))
		got, err := Neighbours()
		must(t, err)
		maps.DeleteFunc(got, func(h Hop, _ Neighbour) bool { return h.Address.IsLinkLocalUnicast() })
		if want := (map[Hop]Neighbour{stale: {wrongMAC, true}, permanent: {wrongMAC, false}}); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestResolveFindsAndCorrectsANeighbour(t *testing.T) {
	for family, addr := range map[string]string{"ipv4": "10.0.0.2", "ipv6": "fd00::2"} {
		t.Run(family, func(t *testing.T) {
			onNode(t, func(n network) {
				hop := Hop{n.index, ip(addr)}
				resolveUntil(t, hop, n.peerMAC)

				n.node.Sysctl("net/"+family+"/neigh/eth0/delay_first_probe_time", "0")
				n.node.Sysctl("net/"+family+"/neigh/eth0/retrans_time_ms", "20")
				n.node.Sysctl("net/"+family+"/neigh/eth0/base_reachable_time_ms", "100")
				setNeighbour(t, hop, netlink.Neigh{State: netlink.NUD_STALE})
				resolveUntil(t, hop, n.peerMAC)

				entry, err := getNeighbour(hop)
				must(t, err)
				if entry.FlagsExt != 0 || entry.State&fixedStates != 0 {
					t.Errorf("the entry will not age: %+v", *entry)
				}
			})
		})
	}
}

func TestResolveLeavesOthersEntriesAlone(t *testing.T) {
	onNode(t, func(n network) {
		for addr, want := range map[string]netlink.Neigh{
			"10.0.0.3": {State: netlink.NUD_PERMANENT},
			"fd00::3":  {State: netlink.NUD_PERMANENT},
			"10.0.0.4": {State: netlink.NUD_STALE, Flags: netlink.NTF_EXT_LEARNED},
			"10.0.0.5": {State: netlink.NUD_INCOMPLETE, FlagsExt: netlink.NTF_EXT_MANAGED},
		} {
			hop := Hop{n.index, ip(addr)}
			setNeighbour(t, hop, want)
			must(t, Resolve(hop.Link, hop.Address))
			got, err := getNeighbour(hop)
			must(t, err)
			if got.State != want.State || got.Flags != want.Flags || got.FlagsExt != want.FlagsExt {
				t.Errorf("%s became %#v", addr, *got)
			}
		}
	})
}
