package maps

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf"
)

// Abort ends the flows of the given targets and of all retired ones. From then
// on the data path answers their packets with resets. It returns those that
// were past their handshake, whose idle ends the caller should tell.
//
// It never ends a copy. Nor, unless doubt is zero, does it end a flow that has been
// silent for that long, since another node may have its packets now. Of both
// kinds, the silent ones are returned as spared.
//
// Half-closed flows without NAT of a retired target go on while their frontend lasts: they
// count as no connection, so the caller could not wait for them.
func (m *Maps) Abort(targets []TargetKey, doubt time.Duration) (aborted []Flow, spared []Entry, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	doomed := m.doomed(targets)
	if len(doomed) == 0 {
		return nil, nil, nil
	}
	now, err := m.now()
	if err != nil {
		return nil, nil, err
	}
	for slot, live := range m.slots() {
		if _, ok := doomed[live.Target]; !ok {
			continue
		}
		flow, err := m.abortSlot(slot, func(flow *bpfFlow) bool {
			if phase(flow.State) > doomed[flow.Target] && !flow.isUnresponsive() {
				return false
			}
			silent := phase(flow.State) != bpfFlowStatePHASE_HALF_OPEN && flow.idle(now) >= doubt
			if silent && (doubt > 0 || flow.isCopy()) {
				spared = append(spared, m.entry(slot, flow, now))
				return false
			}
			return true
		})
		if err != nil {
			return aborted, spared, err
		}
		if flow != nil {
			aborted = append(aborted, *flow)
		}
	}
	return aborted, spared, nil
}

// doomed returns, by target id, the last phase in which a flow is to be aborted.
func (m *Maps) doomed(targets []TargetKey) map[uint16]bpfFlowState {
	doomed := map[uint16]bpfFlowState{}
	for key, t := range m.targets {
		switch {
		case t.retired && m.frontends[key.Listener] != nil:
			doomed[t.id] = bpfFlowStatePHASE_OPEN
		case t.retired:
			doomed[t.id] = bpfFlowStatePHASE_FINISHING
		}
	}
	for _, key := range targets {
		if t := m.targets[key]; t != nil {
			doomed[t.id] = bpfFlowStatePHASE_FINISHING
		}
	}
	return doomed
}

// AbortEntries is [Maps.Abort] for single flows. It passes over copies, and those that have ended.
func (m *Maps) AbortEntries(ids []EntryID) ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return nil, errClosed
	}

	var aborted []Flow
	for _, id := range ids {
		flow, err := m.abortSlot(id.slot, func(flow *bpfFlow) bool {
			return generation(flow.State) == id.generation && flow.isLive()
		})
		if err != nil {
			return aborted, err
		}
		if flow != nil {
			aborted = append(aborted, *flow)
		}
	}
	return aborted, nil
}

// Forget drops flows, and tells neither end.
func (m *Maps) Forget(ids []EntryID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return errClosed
	}
	for _, id := range ids {
		if flow, ok := m.snapshot(id.slot); ok && generation(flow.State) == id.generation {
			if err := m.forget(id.slot, flow.State); err != nil {
				return fmt.Errorf("forget a flow: %w", err)
			}
		}
	}
	return nil
}

// abortSlot aborts a slot's flow if it is doomed, and no copy. It returns nil if the
// slot holds nothing that needs a reset.
func (m *Maps) abortSlot(slot uint32, doomed func(*bpfFlow) bool) (*Flow, error) {
	// A round is lost only to a change of state, and a flow has few of those.
	for {
		flow, ok := m.snapshot(slot)
		if !ok || !doomed(&flow) || flow.isCopy() {
			return nil, nil
		}

		done, err := m.objects.LbdAbort.Run(&ebpf.RunOptions{Context: bpfSlotRequest{Slot: slot, State: flow.State}})
		switch {
		case err != nil:
			return nil, fmt.Errorf("abort a flow: %w", err)
		case done == 0:
			continue
		case phase(flow.State) == bpfFlowStatePHASE_HALF_OPEN:
			return nil, nil
		}
		// Packets moved the numbers on until the abort. A new SYN may have taken the slot since.
		if last := m.shared.flows[slot]; last.Client == flow.Client && last.ClientPort == flow.ClientPort {
			flow.ClientAck, flow.ClientNext = last.ClientAck, last.ClientNext
		}
		return new(flow.decode(m.keys[flow.Target])), nil
	}
}
