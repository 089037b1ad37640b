package maps

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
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

// newGeometry returns the sizes of the flow table and of the index from NAT ports to flows, whose entries are
// called cells. Even at maxFlows, half of the flow table's slots and three quarters of the cells are free.
func newGeometry(maxFlows uint32) bpfGeometry {
	// The 65,536 ports of one source address towards one backend must never share cells.
	cells := max(4*maxFlows, 4<<16)

	return bpfGeometry{
		Secret:      newSecret(),
		MaxFlows:    maxFlows,
		MaxHalfOpen: maxFlows / 4,
		Buckets:     (2*maxFlows + bucketSlots - 1) / bucketSlots,
		CellLines:   1 << bits.Len32(cells-1) / lineCells,
	}
}

func (g bpfGeometry) slots() uint32 { return g.Buckets * bucketSlots }

// ownMaps returns the number of entries of each map that belongs to one flow table. During a resize, both tables share all other maps.
func (g bpfGeometry) ownMaps() map[string]uint32 {
	return map[string]uint32{
		bpfMapFlows: g.slots(), bpfMapTags: g.Buckets, bpfMapMarks: g.Buckets, bpfMapCarriers: g.Buckets,
		bpfMapTickets: g.MaxHalfOpen, bpfMapOneShots: g.MaxFlows, bpfMapCellLines: g.CellLines,
		bpfMapOccupancy: 1, bpfMapOneShotQueue: 1, bpfMapPinnedGeometry: 1,
		bpfMapNextXdp: 1, bpfMapNextTc: 1, bpfMapNextSteer: 1, bpfMapPreviousCells: 1, bpfMapFlowTotals: 1,
	}
}

// isPinned reports whether the map of that name outlives the process.
func isPinned(name string) bool {
	switch name {
	case bpfMapScratch, bpfMapSecondPart, bpfMapEarlyFragments, bpfMapEarlyCount, bpfMapRelays, bpfMapInbox, bpfMapTimedOut, bpfMapPreviousCells,
		bpfMapTraceFilter, bpfMapTraceDraft, bpfMapTraceMissed, bpfMapTraceRing, bpfMapActivities, bpfMapFlowless, bpfMapHostPorts:
		return false
	}
	return !isSection(name)
}

// isSection reports whether the map holds the programs' constants.
func isSection(name string) bool { return strings.HasPrefix(name, ".") }

// namedMaps holds maps by their names in bpf/.
type namedMaps map[string]*ebpf.Map

func (all namedMaps) close() {
	for _, m := range all {
		_ = m.Close() // nothing is buffered
	}
}

// table is a flow table of one size, with the programs that were loaded for it.
type table struct {
	geometry bpfGeometry
	objects  bpfObjects
	maps     namedMaps // the maps in objects, by name
	mmapped  mmapped
}

// loadTable loads the programs against the given maps, and makes the maps that are missing.
// previous is the table whose flows are to move into this one, or nil.
func loadTable(spec *ebpf.CollectionSpec, geometry bpfGeometry, given namedMaps, previous *table) (*table, error) {
	spec = spec.Copy()
	for name, entries := range geometry.ownMaps() {
		spec.Maps[name].MaxEntries = entries
	}
	err := spec.Variables[bpfVarGeometry].Set(geometry)
	if previous != nil {
		// Linux 6.1 accepts an inner map with BTF only if the template has BTF too.
		template := spec.Maps[bpfMapCellLines].Copy()
		template.MaxEntries = previous.geometry.CellLines
		spec.Maps[bpfMapPreviousCells].InnerMap = template
		err = errors.Join(err, spec.Variables[bpfVarPreviousCellLines].Set(previous.geometry.CellLines))
	}
	if err != nil {
		return nil, err
	}
	addressValuesDirectly(spec)

	loaded, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: given})
	if err != nil {
		return nil, fmt.Errorf("load the data path for %d flows: %w", geometry.MaxFlows, err)
	}
	defer loaded.Close() // closes whatever Assign does not take
	t := &table{geometry: geometry, maps: maps.Clone(loaded.Maps)}
	maps.DeleteFunc(t.maps, func(name string, _ *ebpf.Map) bool { return isSection(name) })
	if err := loaded.Assign(&t.objects); err != nil {
		return nil, err
	}

	err = errors.Join(t.objects.PinnedGeometry.Put(singleKey, geometry), t.mmapped.mapInto(&t.objects.bpfMaps))
	if previous != nil {
		err = errors.Join(err, t.objects.PreviousCells.Put(singleKey, previous.objects.CellLines))
	}
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}

func (t *table) close() error {
	if t == nil {
		return nil
	}
	return errors.Join(t.mmapped.unmap(), t.objects.Close())
}

// pinAll creates dir, and pins in it each map that must outlive the process.
func (t *table) pinAll(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name := range t.maps {
		if isPinned(name) {
			if err := t.pin(dir, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// pin adds a pin for one map. It pins a clone, since pinning a map again would move its first pin.
func (t *table) pin(dir, name string) error {
	clone, err := t.maps[name].Clone()
	if err == nil {
		err = errors.Join(clone.Pin(filepath.Join(dir, name)), clone.Close())
	}
	if err != nil {
		return fmt.Errorf("pin the map %s: %w", name, err)
	}
	return nil
}

// startClock makes this table's programs run the clock and expire flows.
func (t *table) startClock() error {
	result, err := t.objects.LbdStartClock.Run(&ebpf.RunOptions{})
	if err == nil && result != 0 {
		err = syscall.Errno(-int32(result))
	}
	if err != nil {
		return fmt.Errorf("start the data path's clock: %w", err)
	}
	return nil
}
