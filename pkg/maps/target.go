package maps

import (
	"errors"
	"sync/atomic"
)

// target is what the maps hold for one Target.
type target struct {
	id     uint16
	record bpfTarget
	note   string
	// A retired target has left the config, but flows may still refer to it. Every other target has an
	// entry in the notes map, so the next process recognises a retired target by the lack of one.
	retired bool
}

func (m *Maps) targetIDs() idPool {
	set := idPool{used: map[uint16]bool{0: true}}
	for _, t := range m.targets {
		set.used[t.id] = true
	}
	return set
}

func (m *Maps) setTarget(frontendID uint16, f *Frontend, want Target, targetIDs *idPool) (uint16, error) {
	key := TargetKey{f.Listener, want.Backend}
	t := m.targets[key]
	if t == nil {
		t = &target{id: targetIDs.take(), retired: true}
		if err := m.objects.Traffic.Put(uint32(t.id), []bpfTraffic{}); err != nil {
			return 0, err
		}
		m.mmapped.health[t.id] = bpfHealth{}
		m.mmapped.activities[t.id] = bpfActivity{}
	}

	hop, err := m.hopID(want.Hop)
	if err != nil {
		return 0, err
	}
	record := bpfTarget{
		Backend:     encodeAddr(want.Backend.Addr()),
		BackendPort: swapPort(want.Backend.Port()),
		Listen:      encodeAddr(f.Address.Addr()),
		ListenPort:  swapPort(f.Address.Port()),
		Protocol:    f.protocol(),
		Source:      encodeAddr(want.Source),
		Frontend:    frontendID,
		Hop:         hop,
		IdleTicks:   uint32(f.IdleTimeout / tick),
		Path:        bpfFlowPath(want.Path),

		ConnectionLog: f.ConnectionLog,
	}
	if record != t.record {
		if err := m.objects.Targets.Put(uint32(t.id), record); err != nil {
			return 0, err
		}
		t.record = record
		m.addTarget(key, t)
	}
	if t.retired || want.Note != t.note {
		if err := m.objects.Notes.Put(uint32(t.id), encodeNote(want.Note)); err != nil {
			return 0, err
		}
		t.note, t.retired = want.Note, false
	}
	atomic.StoreUint32(&m.mmapped.loads[t.id].Weight, want.Weight)
	return t.id, nil
}

func (m *Maps) addTarget(key TargetKey, t *target) {
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	m.targets[key], m.keys[t.id] = t, key
}

func (m *Maps) removeTarget(key TargetKey, t *target) {
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	atomic.StoreUint32(&m.mmapped.loads[t.id].Relayed, 0)
	delete(m.targets, key)
	m.keys[t.id] = TargetKey{}
}

func (m *Maps) retire(t *target) error {
	if t.retired {
		return nil
	}
	atomic.StoreUint32(&m.mmapped.loads[t.id].Weight, 0)
	if err := m.objects.Notes.Delete(uint32(t.id)); err != nil {
		return err
	}
	t.retired = true
	return nil
}

// freeTargets deletes the retired targets whose ids are not in named, the set of targets that flows refer to.
func (m *Maps) freeTargets(named map[uint16]bool) error {
	var errs []error
	for key, t := range m.targets {
		if !t.retired || named[t.id] {
			continue
		}
		if err := m.objects.Targets.Put(uint32(t.id), bpfTarget{}); err != nil {
			errs = append(errs, err)
			continue
		}
		m.removeTarget(key, t)
	}
	return errors.Join(errs...)
}

// Targets returns the Backend, Weight and Note of each target that is not retired, in no particular order.
// Before the first Apply it returns the targets that an earlier process pinned.
func (m *Maps) Targets() map[Listener][]Target {
	m.mu.Lock()
	defer m.mu.Unlock()

	all := map[Listener][]Target{}
	for key, t := range m.targets {
		if !t.retired {
			weight := atomic.LoadUint32(&m.mmapped.loads[t.id].Weight)
			all[key.Listener] = append(all[key.Listener], Target{Backend: key.Backend, Weight: weight, Note: t.note})
		}
	}
	return all
}

// OpenFlows returns how many half-open and open flows a target has. It makes no
// system call.
func (m *Maps) OpenFlows(key TargetKey) int {
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	if t := m.targets[key]; t != nil {
		return int(int32(atomic.LoadUint32(&m.mmapped.loads[t.id].Flows)))
	}
	return 0
}
