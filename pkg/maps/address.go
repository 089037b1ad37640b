package maps

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
)

// Addresses returns what [Maps.RecordAddress] has recorded.
func (m *Maps) Addresses() (map[netip.Addr]int, error) {
	return readAddresses(m.objects.Addresses)
}

// RecordAddress records that the caller adds addr to the interface with that index, so that a later process
// knows which addresses it may remove. Index zero deletes the record.
func (m *Maps) RecordAddress(addr netip.Addr, index int) error {
	if index == 0 {
		return ignoreMissing(m.objects.Addresses.Delete(encodeAddr(addr)))
	}
	return m.objects.Addresses.Put(encodeAddr(addr), uint32(index))
}

func readAddresses(records *ebpf.Map) (map[netip.Addr]int, error) {
	indexes, err := readHash[bpfAddr, uint32](records)
	if err != nil {
		return nil, fmt.Errorf("read the recorded addresses: %w", err)
	}
	addresses := map[netip.Addr]int{}
	for addr, index := range indexes {
		addresses[addr.decode()] = int(index)
	}
	return addresses, nil
}

func (d *pinDir) addresses() (map[netip.Addr]int, error) {
	path := d.state(mapsName, bpfMapAddresses)
	if !exists(path) {
		return nil, nil
	}
	records, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return nil, err
	}
	addresses, err := readAddresses(records)
	return addresses, errors.Join(err, records.Close())
}
