package maps

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cilium/ebpf"
)

// frontend is what the maps hold for one Listener.
type frontend struct {
	record bpfFrontend
	// choices is nil until this process has written it.
	choices *ebpf.Map
	members []uint16 // target ids
	table   []uint16 // indexes into members
}

// frontendIDs returns the ids in use. Flows name their frontend by id, so one
// stays in use for as long as any of its targets does.
func (m *Maps) frontendIDs() map[Listener]uint16 {
	used := make(map[Listener]uint16, len(m.frontends))
	for key, t := range m.targets {
		used[key.Listener] = t.record.Frontend
	}
	for listener, f := range m.frontends {
		used[listener] = f.record.Id
	}
	return used
}

func (m *Maps) setFrontends(frontends []Frontend) error {
	known := m.frontendIDs()
	frontendIDs, targetIDs := ids{used: map[uint16]bool{}}, m.targetIDs()
	for _, id := range known {
		frontendIDs.used[id] = true
	}

	listeners, targets := map[Listener]bool{}, map[TargetKey]bool{}
	for _, f := range frontends {
		id, ok := known[f.Listener]
		if !ok {
			id = frontendIDs.take()
		}
		if err := m.setFrontend(id, &f, &targetIDs); err != nil {
			return fmt.Errorf("write the maps for %v: %w", f.Address, err)
		}
		listeners[f.Listener] = true
		for _, t := range f.Targets {
			targets[TargetKey{f.Listener, t.Backend}] = true
		}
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

// setFrontend writes the targets, then the choice among them, and last the
// record that lets packets in.
func (m *Maps) setFrontend(id uint16, want *Frontend, targetIDs *ids) error {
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

	f, known := m.frontends[want.Listener]
	if !known {
		f = &frontend{record: bpfFrontend{Id: id}}
		m.frontends[want.Listener] = f
	}
	written := f.choices != nil
	if err := m.setChoices(f, members, want.Table); err != nil {
		return err
	}

	record := bpfFrontend{Id: id, LeastConn: want.LeastConn, Stateless: want.Stateless, SourceCount: uint32(len(want.Sources))}
	for i, source := range want.Sources {
		record.Sources[i] = encodeAddr(source)
	}
	if written && record == f.record {
		return nil
	}
	if err := m.objects.Frontends.Put(want.encode(), record); err != nil {
		return err
	}
	f.record = record
	return nil
}

// setChoices rewrites the table in place. A packet that comes meanwhile finds an
// old entry or a new one, and both name a target of this frontend.
func (m *Maps) setChoices(f *frontend, members, table []uint16) error {
	if f.choices != nil && slices.Equal(members, f.members) && slices.Equal(table, f.table) {
		return nil
	}
	record := &bpfChoices{MemberCount: uint16(len(members))}
	copy(record.Members[:], members)
	for i, member := range table {
		record.Maglev[i] = members[member]
	}

	if f.choices != nil {
		if err := f.choices.Put(only, record); err != nil {
			return err
		}
	} else {
		// A table of an earlier process is replaced, since opening it would take CAP_SYS_ADMIN.
		inner, err := ebpf.NewMap(m.choices)
		if err != nil {
			return err
		}
		if err = inner.Put(only, record); err == nil {
			err = m.objects.ChoiceTables.Put(uint32(f.record.Id), inner)
		}
		if err != nil {
			return errors.Join(err, inner.Close())
		}
		f.choices = inner
	}
	f.members, f.table = members, slices.Clone(table)
	return nil
}

func (m *Maps) removeFrontend(listener Listener) error {
	f := m.frontends[listener]
	if err := errors.Join(
		absentIsFine(m.objects.Frontends.Delete(listener.encode())),
		absentIsFine(m.objects.ChoiceTables.Delete(uint32(f.record.Id))),
	); err != nil {
		return fmt.Errorf("remove %v from the maps: %w", listener.Address, err)
	}
	delete(m.frontends, listener)
	return f.choices.Close()
}

func absentIsFine(err error) error {
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}

// SetRelay names the socket that receives what the node's own stack gets for an
// applied Listener: connections made on the node, and flows with PathRelay. It
// must be a plain TCP listener or a UDP socket, of the listener's family.
func (m *Maps) SetRelay(listener Listener, socket syscall.Conn) error {
	m.mu.Lock()
	defer m.mu.Unlock()

	f := m.frontends[listener]
	if f == nil {
		return fmt.Errorf("steer %v: no such frontend", listener.Address)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return fmt.Errorf("steer %v: %w", listener.Address, err)
	}
	controlErr := raw.Control(func(fd uintptr) { err = m.objects.Relays.Put(uint32(f.record.Id), uint64(fd)) })
	if err := errors.Join(controlErr, err); err != nil {
		return fmt.Errorf("steer %v: %w", listener.Address, err)
	}
	return nil
}
