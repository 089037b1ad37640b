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
