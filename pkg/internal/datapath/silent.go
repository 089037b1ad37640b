package datapath

import "time"

// silentSlots bounds the slots that one call of Silent reads.
const silentSlots = 1 << 17

// Silent returns open TCP flows whose clients have sent nothing for some time: all, or
// only those whose replies bypass this node, and which the backend may have reset unseen.
// A copy gets three times as long, since its carrier goes first and tells of it late.
// Each call returns no more than most, and goes on in the table where the last one stopped.
func (m *Maps) Silent(silence time.Duration, all bool, most int) ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, err := m.now()
	if err != nil {
		return nil, err
	}

	var silent []Flow
	slots := uint32(m.slotCount)
	for left := min(slots, silentSlots); left > 0 && len(silent) < most; left-- {
		slot := m.silentCursor
		m.silentCursor = (slot + 1) % slots
		if m.shared.tags[slot/bucketSlots].Bytes[slot%bucketSlots] == 0 {
			continue
		}
		flow, ok := m.snapshot(slot)
		if !ok || phase(flow.State) != bpfFlowStatePHASE_OPEN || flow.idle(now) < silence || flow.isCopy() && flow.idle(now) < 3*silence {
			continue
		}
		bypasses := Path(flow.Path) != PathNAT && Path(flow.Path) != PathRelay
		if key := m.keys[flow.Target]; !key.UDP && (all || bypasses) {
			silent = append(silent, flow.decode(key))
		}
	}
	return silent, nil
}
