package maps

import (
	"errors"
	"sync/atomic"
)

// adopt loads the state that an earlier process left in the maps. Existing flows refer to frontends,
// targets and next hops by id, so Apply must keep those ids.
func (m *Maps) adopt() error {
	m.frontends = map[Listener]*frontend{}
	m.records = map[uint16]bpfFrontend{}
	m.loadMu.Lock()
	m.targets = map[TargetKey]*target{}
	m.loadMu.Unlock()
	m.keys = make([]TargetKey, bpfLimitMAX_TARGETS)
	m.hops = hopTable{byRecord: map[bpfHop]uint16{}}
	// Flows cache their next hop until a counter, the route epoch, changes. An earlier process may have
	// died between changing a route and advancing that counter, so the next Apply must advance it.
	m.routesMoved = true
	clear(m.mmapped.flowless)

	if err := errors.Join(m.adoptFrontends(), m.adoptTargets(), m.adoptRoutes(), m.objects.Settings.Lookup(singleKey, &m.settings)); err != nil {
		return err
	}
	m.hops.ids.used = m.hopsInUse()
	for id := range m.hops.ids.used {
		var record bpfHop
		if err := m.objects.Hops.Lookup(uint32(id), &record); err != nil {
			return err
		}
		m.hops.byRecord[record] = id
	}
	return nil
}

func (m *Maps) adoptFrontends() error {
	records, err := readArray[bpfFrontend](m.objects.Frontends)
	for id, record := range records {
		if record.Protocol != 0 {
			m.records[uint16(id)] = record
			m.frontends[decodeListener(record.Addr, record.Port, record.Protocol)] = &frontend{id: uint16(id)}
		}
	}
	return err
}

func (m *Maps) adoptTargets() error {
	records, err := readArray[bpfTarget](m.objects.Targets)
	if err != nil {
		return err
	}
	for id, record := range records {
		if record.Protocol == 0 {
			continue
		}
		var note bpfNote
		err := m.objects.Notes.Lookup(uint32(id), &note)
		if ignoreMissing(err) != nil {
			return err
		}
		// The connections that the earlier process proxied ended with it.
		atomic.StoreUint32(&m.mmapped.loads[id].Relayed, 0)
		m.addTarget(record.key(), &target{id: uint16(id), record: record, note: note.decode(), retired: err != nil})
	}
	return nil
}

func (m *Maps) adoptRoutes() (err error) {
	m.routes, err = readHash[bpfPrefix, uint32](m.objects.Routes)
	return errors.Join(err, m.objects.Node.Lookup(singleKey, &m.node))
}
