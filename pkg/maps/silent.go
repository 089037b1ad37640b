package maps

import "time"

// silentSlots bounds the slots that one call of Silent reads.
const silentSlots = 1 << 17

// Silent returns open TCP flows whose replies bypass this node, and whose clients
// have sent nothing for some time. The backend may have reset them unseen. Each
// call returns no more than most, and goes on in the table where the last one stopped.
func (m *Maps) Silent(silence time.Duration, most int) ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	tcp := map[uint16]TargetKey{}
	for key, t := range m.targets {
		if !key.UDP {
			tcp[t.id] = key
		}
	}
	now, err := m.now()
	if err != nil {
		return nil, err
	}

	var silent []Flow
	slots := uint32(len(m.shared.tags)) * bucketSlots
	for left := min(slots, silentSlots); left > 0 && len(silent) < most; left-- {
		slot := m.silentCursor
		m.silentCursor = (slot + 1) % slots
		if m.shared.tags[slot/bucketSlots].Bytes[slot%bucketSlots] == 0 {
			continue
		}
		record := m.shared.flows[slot]
		key, ok := tcp[record.Target]
		bypasses := record.Path == bpfFlowPathPATH_DSR || record.Path == bpfFlowPathPATH_DIRECT
		if ok && bypasses && phase(record.State) == bpfFlowStatePHASE_OPEN && int32(now-record.Seen) >= int32(silence/tick) {
			silent = append(silent, record.decode(key))
		}
	}
	return silent, nil
}
