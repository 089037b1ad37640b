package maps_test

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/lbd/lbd/pkg/maps"
)

// This forwards one address on eth0 to one backend by DSR, ends its idle flows,
// and then removes every trace of that. It needs root.
func Example() {
	device, err := net.InterfaceByName("eth0")
	if err != nil {
		log.Panic(err)
	}
	link := maps.Hop{Interface: device.Index, MTU: device.MTU, SourceMAC: [6]byte(device.HardwareAddr)}
	listener := maps.Listener{Address: netip.MustParseAddrPort("192.0.2.100:443")}
	backend := netip.MustParseAddrPort("192.0.2.11:443")
	toBackend := link
	toBackend.Neighbour = backend.Addr()

	dir, err := os.MkdirTemp("", "pins")
	if err != nil {
		log.Panic(err)
	}
	defer os.Remove(dir)
	m, err := maps.Open(maps.Options{PinDir: dir, MaxFlows: 4096})
	if err != nil {
		log.Panic(err)
	}
	defer func() {
		// Close alone would leave the kernel forwarding. No address was recorded,
		// so there is none to release.
		if err := errors.Join(m.Close(), maps.Remove(dir, nil)); err != nil {
			log.Panic(err)
		}
	}()

	err = m.Apply(maps.Config{
		Links: []maps.Hop{link},
		Frontends: []maps.Frontend{{
			Listener:    listener,
			IdleTimeout: time.Hour,
			Targets:     []maps.Target{{Backend: backend, Path: maps.PathDSR, Hop: toBackend, Weight: 1}},
			Table:       make([]uint16, 65537), // every hash selects target 0
		}},
	})
	if err != nil {
		log.Panic(err)
	}
	if err := errors.Join(m.Start(), m.Attach(device.Index, false)); err != nil {
		log.Panic(err)
	}

	counters, err := m.Counters()
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(counters.Traffic[maps.TargetKey{Listener: listener, Backend: backend}].Packets, "packets so far")

	var idle []maps.EntryID
	for entry, err := range m.Entries() {
		if err != nil {
			log.Panic(err)
		}
		if entry.Idle > time.Minute {
			idle = append(idle, entry.ID)
		}
	}
	aborted, err := m.AbortEntries(idle)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(len(aborted), "idle flows ended")
}

func ExampleDivert_Selects() {
	office := &maps.Divert{Sources: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}, Percent: 100}
	fmt.Println(office.Selects(netip.MustParseAddrPort("198.51.100.7:40000")))
	fmt.Println(office.Selects(netip.MustParseAddrPort("203.0.113.7:40000")))
	// Output:
	// true
	// false
}
