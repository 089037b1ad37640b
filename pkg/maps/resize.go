package maps

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"

	"github.com/cilium/ebpf"
)

// checkRoom returns an error if maxFlows would shrink the pinned flow table below the number of flows that are open.
func (d *pinDir) checkRoom(maxFlows int) error {
	geometry, err := readPinned[bpfGeometry](d, mapsName, bpfMapPinnedGeometry)
	if err != nil || int(geometry.MaxFlows) <= maxFlows {
		return err
	}
	occupancy, err := readPinned[bpfOccupancy](d, mapsName, bpfMapOccupancy)
	if open := int(int32(occupancy.Flows)); open > maxFlows {
		return fmt.Errorf("maxFlows is %d, which is too small for the %d flows that are open in %s; raise node.maxFlows, or wait for flows to end",
			maxFlows, open, d.path)
	}
	return err
}

// commonMaps returns the maps that a table of another size shares with this one.
func (t *table) commonMaps() namedMaps {
	common, own := maps.Clone(t.maps), t.geometry.ownMaps()
	maps.DeleteFunc(common, func(name string, _ *ebpf.Map) bool { return own[name] != 0 })
	return common
}

// prepareResize loads an empty table of the new size, and changes nothing else.
func (m *Maps) prepareResize(spec *ebpf.CollectionSpec, maxFlows int) (err error) {
	geometry := newGeometry(uint32(maxFlows))
	geometry.Secret = m.geometry.Secret // Peers identify the table by its secret.
	// CellLines is the size of the hash index from NAT ports to flows. The index must not shrink while
	// there are NAT flows, since two of them could then hash to the same entry.
	if m.hasNATFlows() {
		geometry.CellLines = max(geometry.CellLines, m.geometry.CellLines)
	}
	m.next, err = loadTable(spec, geometry, m.commonMaps(), m.table)
	return err
}

func (m *Maps) hasNATFlows() bool {
	for slot := range m.slots() {
		if flow, ok := m.readSlot(slot); ok && flow.Path == bpfFlowPathPATH_NAT && flow.isLive() {
			return true
		}
	}
	return false
}

// resumeResize finishes the resize of a process that was killed in the middle of it.
func (m *Maps) resumeResize(spec *ebpf.CollectionSpec) error {
	geometry, err := readPinned[bpfGeometry](m.dir, resizedName, bpfMapPinnedGeometry)
	if err != nil {
		return err
	}
	given, own := m.commonMaps(), namedMaps{}
	defer own.close()
	for name := range geometry.ownMaps() {
		if !isPinned(name) {
			continue
		}
		if own[name], err = m.dir.openPinned(resizedName, name); err != nil {
			return err
		}
		given[name] = own[name]
	}
	if m.next, err = loadTable(spec, geometry, given, m.table); err != nil {
		return err
	}
	_, err = m.resize()
	return err
}

// resize moves the flows to m.next, as bpf/resize.h describes. Both tables are pinned meanwhile, so forwarding
// continues if the process dies, and each step can be repeated.
func (m *Maps) resize() (lost int, err error) {
	move := func() error {
		n, err := m.moveFlows()
		lost += n
		return err
	}
	// The second move catches a flow that was being opened in the old table just as new flows were switched to the next.
	for _, step := range []func() error{m.pinNext, m.forwardToNext, move, m.attachNext, move, m.dir.commitResize} {
		if err := step(); err != nil {
			return lost, fmt.Errorf("resize the table in %s to %d flows: %w", m.dir.path, m.next.geometry.MaxFlows, err)
		}
	}
	previous := m.table
	m.loadMu.Lock()
	m.table, m.next, m.silentCursors = m.next, nil, [silenceKinds]uint32{}
	m.loadMu.Unlock()
	return lost, errors.Join(m.objects.PreviousCells.Delete(singleKey), previous.close())
}

func (m *Maps) pinNext() error {
	if exists(m.dir.state(resizedName)) {
		return nil
	}
	staging := m.dir.join(stagingName)
	if err := errors.Join(os.RemoveAll(staging), m.next.pinAll(staging)); err != nil {
		return err
	}
	return os.Rename(staging, m.dir.state(resizedName))
}

// forwardToNext makes new flows open in the next table. A packet goes from XDP to tc to the socket lookup. The hooks are
// switched in the reverse order, so that a flow which one hook opens in the next table is found by the hooks after it.
func (m *Maps) forwardToNext() error {
	if err := m.next.startClock(); err != nil {
		return err
	}
	next := &m.next.objects
	return errors.Join(
		m.objects.NextSteer.Put(singleKey, next.LbdSteer),
		m.objects.NextTc.Put(singleKey, next.LbdTc),
		m.objects.NextXdp.Put(singleKey, next.LbdXdp),
	)
}

// moveProgress accumulates the results of the batches of one moveFlows.
type moveProgress struct {
	changed map[EntryID]bool // flows that changed state during their move, and need another attempt
	lost    int
}

// moveFlows moves all flows into the next table. It repeats the scan for flows that changed state during their move.
func (m *Maps) moveFlows() (lost int, _ error) {
	progress := moveProgress{changed: map[EntryID]bool{}}
	for found := true; found; {
		found = false
		batch := m.mmapped.inbox[:0]
		for slot := range m.slots() {
			if flow, ok := m.readSlot(slot); ok {
				retry := progress.changed[EntryID{slot, generation(flow.State)}]
				found, batch = true, append(batch, bpfCopy{Flow: flow, Carrier: *m.carrier(slot), Slot: slot, Retry: retry})
			}
			if len(batch) < cap(batch) {
				continue
			}
			if err := m.moveBatch(batch, &progress); err != nil {
				return progress.lost, err
			}
			batch = batch[:0]
		}
		if err := m.moveBatch(batch, &progress); err != nil {
			return progress.lost, err
		}
	}
	return progress.lost, nil
}

// moveBatch moves a batch of flows to the next table. batch must be the start of the inbox, which is
// the mmapped array from which the BPF programs read the flows.
func (m *Maps) moveBatch(batch []bpfCopy, progress *moveProgress) error {
	for _, program := range []*ebpf.Program{m.next.objects.LbdMoveIn, m.objects.LbdMoveOut} {
		if _, err := program.Run(&ebpf.RunOptions{Context: uint32(len(batch))}); err != nil {
			return err
		}
	}
	for i := range batch {
		switch entry := &batch[i]; {
		case entry.Outcome == bpfOutcomeOUTCOME_IGNORED:
			progress.changed[EntryID{entry.Slot, generation(entry.Flow.State)}] = true
		case entry.Outcome != bpfOutcomeOUTCOME_STORED && entry.Flow.isLive():
			progress.lost++
		}
	}
	return nil
}

// attachNext swaps the next table's programs in wherever the data path is attached.
func (m *Maps) attachNext() error {
	attached, err := m.dir.attached()
	if err != nil {
		return err
	}
	next := &Maps{dir: m.dir, table: m.next}
	errs := []error{next.attachSteering()}
	for index, xdp := range attached {
		if _, err := net.InterfaceByIndex(index); err == nil { // it may have been deleted
			errs = append(errs, next.Attach(index, xdp))
		}
	}
	return errors.Join(errs...)
}

// commitResize replaces the old table's pins with the resized table's.
func (d *pinDir) commitResize() error {
	staging := d.join(stagingName)
	if exists(d.state(mapsName)) && exists(d.state(resizedName)) {
		if err := errors.Join(os.RemoveAll(staging), os.Rename(d.state(mapsName), staging)); err != nil {
			return err
		}
	}
	return d.finishRenaming()
}

// finishRenaming is the second half of commitResize. It is also called at startup, in case a process was killed between the halves.
func (d *pinDir) finishRenaming() error {
	if !exists(d.state(mapsName)) && exists(d.state(resizedName)) {
		if err := os.Rename(d.state(resizedName), d.state(mapsName)); err != nil {
			return err
		}
	}
	return os.RemoveAll(d.join(stagingName))
}
