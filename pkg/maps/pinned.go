package maps

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
)

// Pinned reports whether a data path is pinned in dir, as far as this process
// may look.
func Pinned(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), statePrefix) })
}

// Check returns why a balancer with room for maxFlows flows would refuse what is pinned
// in dir, which must be readable. It returns nil if nothing is pinned there.
func Check(dir string, maxFlows int) error {
	d := newPinDir(dir)
	if err := d.readMarks(); err != nil || !exists(d.state(mapsName)) {
		return err
	}
	return d.checkRoom(maxFlows)
}

// frontendHead is how a record of the frontends map begins in every layout.
type frontendHead struct {
	Addr     bpfAddr
	Port     uint16
	Protocol uint8
}

// Listeners returns the listen addresses that the data path pinned in dir serves, also
// if an earlier release pinned it. It returns none if nothing is pinned there.
func Listeners(dir string) (tcp, udp []netip.AddrPort, err error) {
	var listeners []Listener
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && strings.HasPrefix(entry.Name(), statePrefix) {
			listeners, err = appendListeners(listeners, filepath.Join(dir, entry.Name(), mapsName, bpfMapFrontends))
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("read the maps in %s: %w", dir, err)
	}
	for _, l := range listeners {
		if l.UDP {
			udp = append(udp, l.Address)
		} else {
			tcp = append(tcp, l.Address)
		}
	}
	return tcp, udp, nil
}

func appendListeners(listeners []Listener, path string) ([]Listener, error) {
	frontends, err := ebpf.LoadPinnedMap(path, &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return listeners, err
	}
	defer frontends.Close()
	var record []byte
	records := frontends.Iterate()
	for records.Next(new(uint32), &record) {
		var head frontendHead
		if _, err := binary.Decode(record, binary.NativeEndian, &head); err != nil {
			return listeners, err
		}
		if l := decodeListener(head.Addr, head.Port, head.Protocol); head.Protocol != 0 && !slices.Contains(listeners, l) {
			listeners = append(listeners, l)
		}
	}
	return listeners, records.Err()
}
