package maps

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
)

const frontendSlots = uint16(bpfLimitMAX_FRONTENDS)

// frontend is what the maps hold for one Listener, besides its record in the frontends map.
type frontend struct {
	id uint16
	// choices is the inner map that holds members and the Maglev table. It is nil until this process has written it.
	choices *ebpf.Map
	members []uint16 // target ids
	table   []uint16 // indexes into members
	// divert and allow are nil until this process has written them.
	divert *Divert
	allow  *[]netip.Prefix
	// divertsAll is true if the rules in the maps let no connection open a flow.
	divertsAll bool
}

// has reports whether table is the same slice that was last written. It compares no entries, since
// that takes 30 ms for 500 tables.
func (f *frontend) has(table []uint16) bool {
	return f != nil && len(table) > 0 && len(table) == len(f.table) && &table[0] == &f.table[0]
}

// placeFrontends assigns each frontend an id: its existing id, or else the first free id at or after its home, which is the
// index that its address hashes to. Flows refer to their frontend by id, so an id stays taken while any of its targets exists.
func (m *Maps) placeFrontends(frontends []Frontend) (map[Listener]uint16, error) {
	placed, taken := map[Listener]uint16{}, map[uint16]bool{}
	for key, t := range m.targets {
		placed[key.Listener], taken[t.record.Frontend] = t.record.Frontend, true
	}
	for listener, f := range m.frontends {
		placed[listener], taken[f.id] = f.id, true
	}

	for _, f := range frontends {
		if _, ok := placed[f.Listener]; ok {
			continue
		}
		id := f.home()
		for span := 1; taken[id]; span, id = span+1, (id+1)%frontendSlots {
			if span == int(bpfLimitMAX_SPAN) {
				return nil, fmt.Errorf("no room for %v; removed listen addresses count for up to 30 s, so change fewer at a time", f.Address)
			}
		}
		placed[f.Listener], taken[id] = id, true
	}
	return placed, nil
}

// setFrontends writes the targets, then the Maglev tables, and last the frontend records, which start the traffic.
func (m *Maps) setFrontends(frontends []Frontend, placed map[Listener]uint16) error {
	targetIDs := m.targetIDs()
	listeners, targets := map[Listener]bool{}, map[TargetKey]bool{}
	for _, f := range frontends {
		if err := m.setFrontend(placed[f.Listener], &f, &targetIDs); err != nil {
			return fmt.Errorf("write the maps for %v: %w", f.Address, err)
		}
		listeners[f.Listener] = true
		for _, t := range f.Targets {
			targets[TargetKey{f.Listener, t.Backend}] = true
		}
	}
	if err := errors.Join(m.setRecords(encodeFrontends(frontends, placed)), m.setSpans(frontends, placed)); err != nil {
		return fmt.Errorf("write the listen addresses: %w", err)
	}

	for _, f := range frontends {
		m.frontends[f.Listener].divertsAll = f.divertsAll()
	}

	var errs []error
	for listener := range m.frontends {
		if !listeners[listener] {
			errs = append(errs, m.removeFrontend(listener))
		}
	}
	for key, t := range m.targets {
		if !targets[key] {
			errs = append(errs, m.retire(t))
		}
	}
	return errors.Join(errs...)
}

func (m *Maps) setFrontend(id uint16, want *Frontend, targetIDs *idPool) error {
	var members []uint16
	for _, t := range want.Targets {
		targetID, err := m.setTarget(id, want, t, targetIDs)
		if err != nil {
			return err
		}
		if t.Weight > 0 {
			members = append(members, targetID)
		}
	}
	if m.frontends[want.Listener] == nil {
		m.frontends[want.Listener] = &frontend{id: id}
	}
	f := m.frontends[want.Listener]
	if !want.divertsAll() {
		m.expectFlows(f)
	}
	if err := m.setAllow(f, want.Allow); err != nil {
		return err
	}

	// A SYN is refused if it finds neither a divert rule nor a target. So if the Maglev table is becoming empty, the
	// divert rules are written first. Otherwise the table is written first, in case the rules are being removed.
	if len(members) == 0 {
		if err := m.setDivert(f, want.Divert); err != nil {
			return err
		}
	}
	if err := m.setChoices(f, members, want.Table); err != nil {
		return err
	}
	return m.setDivert(f, want.Divert)
}

// encodeFrontends returns the record of each frontend, by id.
func encodeFrontends(frontends []Frontend, placed map[Listener]uint16) map[uint16]bpfFrontend {
	records := map[uint16]bpfFrontend{}
	for _, f := range frontends {
		record := bpfFrontend{
			Addr: encodeAddr(f.Address.Addr()), Port: swapPort(f.Address.Port()), Protocol: f.protocol(),
			Id: placed[f.Listener], Balance: bpfBalance(f.Balance), Stateless: f.Stateless, SourceCount: uint32(len(f.Sources)),
			Passthrough: f.Divert != nil && f.Divert.Passthrough, ConnectionLog: f.ConnectionLog,
		}
		for i, source := range f.Sources {
			record.Sources[i] = encodeAddr(source)
		}
		records[record.Id] = record
	}
	return records
}

func (m *Maps) setRecords(want map[uint16]bpfFrontend) error {
	for id := range m.records {
		if _, ok := want[id]; !ok {
			want[id] = bpfFrontend{}
		}
	}
	for id, record := range want {
		old := m.records[id]
		if record == old {
			continue
		}
		// A packet can read a record while it is being written. The protocol and the source count, which the data
		// path reads first, are therefore set to the lower of their old and new values until the rest is in place.
		interim := record
		interim.SourceCount = min(old.SourceCount, record.SourceCount)
		interim.Protocol = min(old.Protocol, record.Protocol)
		if err := errors.Join(m.objects.Frontends.Put(uint32(id), interim), m.objects.Frontends.Put(uint32(id), record)); err != nil {
			return err
		}
		m.records[id] = record
		if record == (bpfFrontend{}) {
			delete(m.records, id)
		}
	}
	return nil
}

// setSpans writes, for each index that a listen address hashes to, how many records a lookup must probe from that index.
func (m *Maps) setSpans(frontends []Frontend, placed map[Listener]uint16) error {
	var spans bpfSpans
	for _, f := range frontends {
		home := f.home()
		spans.OfHome[home] = max(spans.OfHome[home], uint8((placed[f.Listener]-home)%frontendSlots+1))
	}
	return m.objects.Spans.Put(singleKey, &spans)
}

// setChoices rewrites a frontend's Maglev table in place. A concurrent packet sees an old or a new entry, and
// both name a target of this frontend.
func (m *Maps) setChoices(f *frontend, members, table []uint16) error {
	if f.choices != nil && slices.Equal(members, f.members) && (f.has(table) || slices.Equal(table, f.table)) {
		f.table = table
		return nil
	}
	record := &bpfChoices{MemberCount: uint16(len(members))}
	copy(record.Members[:], members)
	for i, member := range table {
		if member != NoTarget {
			record.Maglev[i] = members[member]
		}
	}

	if f.choices != nil {
		if err := f.choices.Put(singleKey, record); err != nil {
			return err
		}
	} else {
		// If an earlier process left a Maglev table, it is replaced rather than updated, since opening it would take CAP_SYS_ADMIN.
		inner, err := ebpf.NewMap(m.choices)
		if err != nil {
			return err
		}
		if err = inner.Put(singleKey, record); err == nil {
			err = m.objects.ChoiceTables.Put(uint32(f.id), inner)
		}
		if err != nil {
			return errors.Join(err, inner.Close())
		}
		f.choices = inner
	}
	f.members, f.table = members, table
	return nil
}

func (m *Maps) removeFrontend(listener Listener) error {
	f := m.frontends[listener]
	m.expectFlows(f)
	if err := errors.Join(
		deleteInner(m.objects.ChoiceTables, f.id),
		deleteInner(m.objects.Selections, f.id),
		deleteInner(m.objects.AllowLists, f.id),
	); err != nil {
		return fmt.Errorf("remove %v from the maps: %w", listener.Address, err)
	}
	delete(m.frontends, listener)
	return f.choices.Close()
}

func ignoreMissing(err error) error {
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}
