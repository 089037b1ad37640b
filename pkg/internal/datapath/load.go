package datapath

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cilium/ebpf"
)

const (
	bucketSlots = uint32(bpfLimitBUCKET_SLOTS)
	lineCells   = uint32(bpfLimitLINE_CELLS)
)

var newSecret = func() uint64 {
	var secret [8]byte
	_, _ = rand.Read(secret[:]) // never fails
	return binary.NativeEndian.Uint64(secret[:])
}

// newGeometry sizes the tables so that half of the slots and three quarters of
// the port cells are free even at maxFlows.
func newGeometry(maxFlows uint32) bpfGeometry {
	// However few the flows, one lane's 65,536 ports must not share cells.
	cells := max(4*maxFlows, 4<<16)

	return bpfGeometry{
		Secret:      newSecret(),
		MaxFlows:    maxFlows,
		MaxHalfOpen: maxFlows / 4,
		Buckets:     (2*maxFlows + bucketSlots - 1) / bucketSlots,
		CellLines:   1 << bits.Len32(cells-1) / lineCells,
	}
}

// pinnedNames lists the maps that outlive the process.
func pinnedNames(spec *ebpf.CollectionSpec) []string {
	var names []string
	for name := range spec.Maps {
		if name != bpfMapScratch && name != bpfMapRelays && name != bpfMapInbox && !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	return names
}

// load loads the programs against the pinned maps, which it makes if there are none.
func (m *Maps) load(spec *ebpf.CollectionSpec, maxFlows int) error {
	geometry := newGeometry(uint32(maxFlows))
	if !m.fresh {
		var err error
		if geometry, err = m.pinnedGeometry(maxFlows); err != nil {
			return err
		}
	}
	spec.Maps[bpfMapFlows].MaxEntries = geometry.Buckets * bucketSlots
	for _, name := range []string{bpfMapTags, bpfMapMarks, bpfMapCarriers} {
		spec.Maps[name].MaxEntries = geometry.Buckets
	}
	spec.Maps[bpfMapTickets].MaxEntries = geometry.MaxHalfOpen
	spec.Maps[bpfMapCellLines].MaxEntries = geometry.CellLines
	if err := spec.Variables[bpfVarGeometry].Set(geometry); err != nil {
		return err
	}
	addressDirectly(spec)
	m.id, m.slotCount = geometry.tableID(), int(geometry.Buckets*bucketSlots)
	m.choices = spec.Maps[bpfMapChoiceTables].InnerMap.Copy()
	m.selection = spec.Maps[bpfMapSelections].InnerMap.Copy()

	if m.fresh {
		if err := m.createMaps(spec, geometry); err != nil {
			return fmt.Errorf("create the maps for %d flows in %s: %w", maxFlows, m.dir.path, err)
		}
	}
	for _, name := range pinnedNames(spec) {
		if !exists(m.dir.state("maps", name)) {
			return fmt.Errorf("pinDir %s lacks the map %q; run \"lbd detach\" and start again", m.dir.path, name)
		}
		spec.Maps[name].Pinning = ebpf.PinByName
	}
	opts := ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: m.dir.state("maps")}}
	if err := spec.LoadAndAssign(&m.objects, &opts); err != nil {
		return fmt.Errorf("load the data path: %w", err)
	}
	return m.shared.mapInto(&m.objects.bpfMaps)
}

func (m *Maps) pinnedGeometry(maxFlows int) (bpfGeometry, error) {
	var geometry bpfGeometry
	pinned, err := ebpf.LoadPinnedMap(m.dir.state("maps", bpfMapPinnedGeometry), nil)
	if err == nil {
		err = errors.Join(pinned.Lookup(only, &geometry), pinned.Close())
	}
	if err != nil {
		return geometry, fmt.Errorf("read the maps in %s: %w", m.dir.path, err)
	}
	if int(geometry.MaxFlows) != maxFlows {
		return geometry, fmt.Errorf("maxFlows is %d, but the table pinned in %s was made for %d; set node.maxFlows back, or run \"lbd detach\", which ends its connections",
			maxFlows, m.dir.path, geometry.MaxFlows)
	}
	return geometry, nil
}

// createMaps pins a whole set of empty maps, or none.
func (m *Maps) createMaps(spec *ebpf.CollectionSpec, geometry bpfGeometry) error {
	staging := m.dir.join(stagingName)
	if err := errors.Join(
		os.RemoveAll(staging),
		os.MkdirAll(filepath.Join(staging, "maps"), 0o700),
		os.Mkdir(filepath.Join(staging, "links"), 0o700),
	); err != nil {
		return err
	}

	for _, name := range pinnedNames(spec) {
		created, err := ebpf.NewMap(spec.Maps[name])
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if name == bpfMapPinnedGeometry {
			err = created.Put(only, geometry)
		}
		if err := errors.Join(err, created.Pin(filepath.Join(staging, "maps", name)), created.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return os.Rename(staging, m.dir.state())
}

// Start makes the loaded programs the ones that keep time, expire flows and
// steer local connections. They go on doing so after Close.
func (m *Maps) Start() error {
	m.mu.Lock()
	defer m.mu.Unlock()

	result, err := m.objects.LbdStartClock.Run(&ebpf.RunOptions{})
	if err == nil && result != 0 {
		err = syscall.Errno(-int32(result))
	}
	if err != nil {
		return fmt.Errorf("start the data path's clock: %w", err)
	}
	if err := m.attachSteering(); err != nil {
		return fmt.Errorf("attach to socket lookup: %w", err)
	}
	return nil
}
