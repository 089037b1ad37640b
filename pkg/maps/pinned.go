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
	Addr bpfAddr
	Port uint16
	// Protocol is 0 in an unused record.
	Protocol uint8
	// Passthrough is padding, and so false, in layout 1.
	Passthrough bool
}

// Listeners returns the listen addresses that the data path pinned in dir serves, also
// if an earlier release pinned it. It returns none if nothing is pinned there.
func Listeners(dir string) (tcp, udp []netip.AddrPort, err error) { return pinnedListeners(dir, false) }

// Forwarded is like [Listeners], but leaves out the addresses whose new connections all need a process to accept them.
func Forwarded(dir string) (tcp, udp []netip.AddrPort, err error) { return pinnedListeners(dir, true) }

func pinnedListeners(dir string, onlyForwarded bool) (tcp, udp []netip.AddrPort, err error) {
	byProtocol := map[uint8][]netip.AddrPort{}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && strings.HasPrefix(entry.Name(), statePrefix) {
			err = readListeners(filepath.Join(dir, entry.Name(), mapsName), onlyForwarded, byProtocol)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("read the maps in %s: %w", dir, err)
	}
	return byProtocol[unix.IPPROTO_TCP], byProtocol[unix.IPPROTO_UDP], nil
}

// readListeners adds the addresses in the frontends map that is pinned in dir to byProtocol.
func readListeners(dir string, onlyForwarded bool, byProtocol map[uint8][]netip.AddrPort) error {
	frontends, err := ebpf.LoadPinnedMap(filepath.Join(dir, bpfMapFrontends), &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer frontends.Close()
	var id uint32
	var record []byte
	records := frontends.Iterate()
	for records.Next(&id, &record) {
		var head frontendHead
		if _, err := binary.Decode(record, binary.NativeEndian, &head); err != nil {
			return err
		}
		address := decodeAddrPort(head.Addr, head.Port)
		switch {
		case head.Protocol == 0 || slices.Contains(byProtocol[head.Protocol], address):
		case onlyForwarded && (address.Addr().IsUnspecified() || !head.Passthrough && pinnedRulesDivertAll(dir, id, address.Addr())):
		default:
			byProtocol[head.Protocol] = append(byProtocol[head.Protocol], address)
		}
	}
	return records.Err()
}

// pinnedRulesDivertAll reports whether the rules that are pinned in dir divert every client of a frontend. It is false if they cannot be read.
func pinnedRulesDivertAll(dir string, id uint32, listen netip.Addr) bool {
	selections, err := ebpf.LoadPinnedMap(filepath.Join(dir, bpfMapSelections), &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return false
	}
	defer selections.Close()
	var rules *ebpf.Map
	if selections.Lookup(id, &rules) != nil {
		return false
	}
	defer rules.Close()
	var percent uint32
	return rules.Lookup(encodePrefix(netip.PrefixFrom(listen, 0).Masked()), &percent) == nil && percent == 100
}
