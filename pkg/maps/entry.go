package maps

import (
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"
)

// listedBuckets bounds what Entries reads while it holds the lock.
const listedBuckets = 128

var errClosed = errors.New("the maps are closed")

// EntryID tells a flow from all others, later users of its slot among them.
type EntryID struct{ slot, generation uint32 }

// Entry is a half-open or open flow, as [Maps.Entries] read it.
type Entry struct {
	Flow
	ID       EntryID
	HalfOpen bool
	// Idle is the time since its last packet, keep-alives included, to 10 ms.
	Idle time.Duration
}

func generation(state uint32) uint32 { return state / uint32(bpfFlowStateFLOW_GENERATION) }

// Entries yields the flows that count as connections, in no order. It reads the
// table a piece at a time and holds no lock while it yields, so a flow that opens
// or ends meanwhile may be missed. An error is the last thing that it yields.
func (m *Maps) Entries() iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var piece []Entry
		for bucket, more := 0, true; more; bucket += listedBuckets {
			var err error
			if piece, more, err = m.readEntries(piece[:0], bucket); err != nil {
				yield(Entry{}, err)
				return
			}
			for _, entry := range piece {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// readEntries appends those of the buckets from first on, and reports whether more follow.
func (m *Maps) readEntries(entries []Entry, first int) (_ []Entry, more bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return nil, false, errClosed
	}
	now, err := m.now()
	if err != nil {
		return nil, false, err
	}

	keys, end := m.targetKeys(), min(first+listedBuckets, len(m.shared.tags))
	for slot, live := range m.slotsIn(first, end) {
		state := atomic.LoadUint32(&live.State)
		record := *live
		key, known := keys[record.Target]
		counts := phase(state) == bpfFlowStatePHASE_HALF_OPEN || phase(state) == bpfFlowStatePHASE_OPEN
		if !known || !counts || generation(atomic.LoadUint32(&live.State)) != generation(state) {
			continue
		}
		record.State = state
		entries = append(entries, Entry{
			Flow: record.decode(key), ID: EntryID{slot, generation(state)}, HalfOpen: phase(state) == bpfFlowStatePHASE_HALF_OPEN,
			Idle: time.Duration(max(int32(now-record.Seen), 0)) * tick,
		})
	}
	return entries, end < len(m.shared.tags), nil
}

// AbortEntries is [Maps.Abort] for single flows. It passes over those that have ended.
func (m *Maps) AbortEntries(ids []EntryID) ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return nil, errClosed
	}

	keys := m.targetKeys()
	var aborted []Flow
	for _, id := range ids {
		flow, err := m.abortSlot(id.slot, func(record *bpfFlow) (doom, bool) {
			key, known := keys[record.Target]
			return doom{key, bpfFlowStatePHASE_OPEN}, known && generation(record.State) == id.generation
		})
		if err != nil {
			return aborted, fmt.Errorf("abort a flow: %w", err)
		}
		if flow != nil {
			aborted = append(aborted, *flow)
		}
	}
	return aborted, nil
}

func (m *Maps) targetKeys() map[uint16]TargetKey {
	keys := make(map[uint16]TargetKey, len(m.targets))
	for key, t := range m.targets {
		keys[t.id] = key
	}
	return keys
}

// now returns the data path's time, in ticks.
func (m *Maps) now() (uint32, error) {
	var clock bpfClock
	if err := m.objects.Clock.Lookup(only, &clock); err != nil {
		return 0, fmt.Errorf("read the data path's clock: %w", err)
	}
	return clock.Now, nil
}
