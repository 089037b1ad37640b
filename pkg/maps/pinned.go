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
	"golang.org/x/sys/unix"
)

// Pinned reports whether a data path is pinned in dir. It returns false if dir cannot be read.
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
	byProtocol := map[uint8][]netip.AddrPort{}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && strings.HasPrefix(entry.Name(), statePrefix) {
			err = readListeners(filepath.Join(dir, entry.Name(), mapsName, bpfMapFrontends), byProtocol)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("read the maps in %s: %w", dir, err)
	}
	return byProtocol[unix.IPPROTO_TCP], byProtocol[unix.IPPROTO_UDP], nil
}

// readListeners adds the addresses in a pinned frontends map to byProtocol. Unused records have protocol 0.
func readListeners(path string, byProtocol map[uint8][]netip.AddrPort) error {
	frontends, err := ebpf.LoadPinnedMap(path, &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer frontends.Close()
	var record []byte
	records := frontends.Iterate()
	for records.Next(new(uint32), &record) {
		var head frontendHead
		if _, err := binary.Decode(record, binary.NativeEndian, &head); err != nil {
			return err
		}
		if address := decodeAddrPort(head.Addr, head.Port); !slices.Contains(byProtocol[head.Protocol], address) {
			byProtocol[head.Protocol] = append(byProtocol[head.Protocol], address)
		}
	}
	return records.Err()
}
