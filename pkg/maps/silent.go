package maps

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf"
)

// SilenceKind selects TCP flows that have had no packet for a while, and that may have
// ended unseen. A keep-alive finds out: an end that has lost its socket answers with a reset.
type SilenceKind int

// These are the kinds. Each says which end the caller should send a keep-alive to.
const (
	// SilentDirect is open flows whose replies bypass this node, as would the backend's
	// reset. Ask the client. After two minutes without an answer, the flow stops counting.
	SilentDirect SilenceKind = iota
	// SilentOpen is SilentDirect, and all other open flows too. Ask the client.
	SilentOpen
	// SilentHalfClosed is NAT flows with one FIN. They last only if both ends answer.
	SilentHalfClosed
	// SilentUnacknowledged is NAT flows whose backend sent data last. If the client has
	// vanished, the backend gives up without a word. Ask the backend.
	SilentUnacknowledged
	// SilentFinishing is flows whose client has sent FIN, and whose replies bypass this
	// node. Ask the client. Each is returned once, late enough that a client which has
	// closed is past TIME-WAIT, where it would answer as if it were still there.
	SilentFinishing

	silenceKinds
)

// A call of Silent reads a sixteenth of the table, but no fewer slots than this.
const leastSilentSlots = 1 << 17

// Silent returns up to most flows of a kind that have been silent for the given time. It continues
// in the table where the last call for that kind stopped. A copy must be silent three times as
// long, since its carrier probes it first and the peer's record arrives late.
func (m *Maps) Silent(kind SilenceKind, silence time.Duration, most int) ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, err := m.now()
	if err != nil {
		return nil, err
	}

	var silent []Flow
	slots, cursor := m.geometry.slots(), &m.silentCursors[kind]
	for left := min(slots, max(slots/16, leastSilentSlots)); left > 0 && len(silent) < most; left-- {
		slot := *cursor
		*cursor = (slot + 1) % slots
		if m.mmapped.tags[slot/bucketSlots].Bytes[slot%bucketSlots] == 0 {
			continue
		}
		flow, ok := m.snapshot(slot)
		if !ok || m.keys[flow.Target].UDP || !flow.isSilent(kind, silence, now) {
			continue
		}
		silent = append(silent, flow.decode(m.keys[flow.Target]))
		if flow.bypasses() && !flow.isCopy() {
			if _, err := m.objects.LbdNoteKeepAlive.Run(&ebpf.RunOptions{Context: bpfSlotRequest{Slot: slot, State: flow.State}}); err != nil {
				return silent, fmt.Errorf("note a keep-alive: %w", err)
			}
		}
	}
	return silent, nil
}

// bypasses reports whether the backend's packets do not pass the data path.
func (f *bpfFlow) bypasses() bool { return Path(f.Path) != PathNAT && Path(f.Path) != PathRelay }

func (f *bpfFlow) isSilent(kind SilenceKind, silence time.Duration, now uint32) bool {
	idle := f.idle(now)
	if idle < silence || f.isCopy() && idle < 3*silence {
		return false
	}
	open := phase(f.State) == bpfFlowStatePHASE_OPEN
	halfClosed := f.has(bpfFlowStateFLOW_CLIENT_FIN | bpfFlowStateFLOW_BACKEND_FIN)
	switch kind {
	case SilentDirect:
		return open && f.bypasses()
	case SilentHalfClosed:
		return open && halfClosed
	case SilentUnacknowledged:
		return open && !halfClosed && Path(f.Path) == PathNAT && f.AwaitsClient
	case SilentFinishing:
		return phase(f.State) == bpfFlowStatePHASE_FINISHING && halfClosed && !f.isCopy() && !f.AwaitsClient && idle >= silence*5/2
	default:
		return open && !halfClosed
	}
}

// TimedOut returns the TCP connections that the data path has forgotten for their silence
// since the last call, and whose ends the caller should tell.
func (m *Maps) TimedOut() ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return nil, errClosed
	}

	var flows []Flow
	err := eachEntry(m.objects.TimedOut, func(ticket bpfTicket, flow bpfFlow) error {
		if key := m.keys[flow.Target]; key.Backend.IsValid() {
			flows = append(flows, flow.decode(key))
		}
		return m.objects.TimedOut.Delete(ticket)
	})
	if err != nil {
		return flows, fmt.Errorf("read the flows that have timed out: %w", err)
	}
	return flows, nil
}
