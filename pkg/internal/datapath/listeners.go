package datapath

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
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

// PinnedListeners returns the addresses that the maps in dir serve, whatever their
// layout. It changes nothing, and works while the maps are open.
func PinnedListeners(dir string) (listeners []Listener, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && strings.HasPrefix(entry.Name(), statePrefix) {
			listeners, err = appendListeners(listeners, filepath.Join(dir, entry.Name(), mapsName, bpfMapFrontends))
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the maps in %s: %w", dir, err)
	}
	return listeners, nil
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
