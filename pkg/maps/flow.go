package maps

import (
	"fmt"
	"iter"
	"net/netip"
	"sync/atomic"
	"time"
)

// Flow is a connection in the flow table, or one that has just been aborted.
type Flow struct {
	Target TargetKey
	Client netip.AddrPort
	Path   Path
	// Source is the address that the backend sees under PathNAT.
	Source netip.AddrPort
	// ClientExpects and BackendExpects are the TCP sequence numbers that each side expects next, and so would accept in a reset.
	ClientExpects, BackendExpects uint32
	// Finishing says that the flow's replies bypass this node, and that its client has sent FIN or stopped
	// answering. Most such connections have already ended.
	Finishing bool
}

func phase(state uint32) bpfFlowState { return bpfFlowState(state) & bpfFlowStatePHASE_MASK }

// slots yields each slot of the flow table that holds a flow. The pointer is into the live table, so
// the data path may change the flow at any time.
func (m *Maps) slots() iter.Seq2[uint32, *bpfFlow] { return m.slotsIn(0, len(m.mmapped.tags)) }

// slotsIn is like slots, but only for the buckets from first up to end. A bucket is a group of 64 slots.
func (m *Maps) slotsIn(first, end int) iter.Seq2[uint32, *bpfFlow] {
	return func(yield func(uint32, *bpfFlow) bool) {
		for bucket := first; bucket < end; bucket++ {
			for i, tag := range m.mmapped.tags[bucket].Bytes {
				slot := uint32(bucket)*bucketSlots + uint32(i)
				if tag != 0 && !yield(slot, &m.mmapped.flows[slot]) {
					return
				}
			}
		}
	}
}

// readSlot copies a slot's flow. It returns false if the slot is unused, or passed to another flow during the read.
func (m *Maps) readSlot(slot uint32) (bpfFlow, bool) {
	if int(slot) >= len(m.mmapped.flows) { // The slot number is from before a resize.
		return bpfFlow{}, false
	}
	live := &m.mmapped.flows[slot]
	state := atomic.LoadUint32(&live.State)
	flow := *live
	flow.State = state
	return flow, phase(state) >= bpfFlowStatePHASE_HALF_OPEN && generation(atomic.LoadUint32(&live.State)) == generation(state)
}

// snapshot is like readSlot, but also returns false if the flow's target is unknown.
func (m *Maps) snapshot(slot uint32) (bpfFlow, bool) {
	flow, ok := m.readSlot(slot)
	return flow, ok && m.keys[flow.Target].Backend.IsValid()
}

func (f *bpfFlow) has(flag bpfFlowState) bool { return bpfFlowState(f.State)&flag != 0 }

// isLive reports whether a flow is half-open or open. Only such flows count as connections.
func (f *bpfFlow) isLive() bool { return phase(f.State) <= bpfFlowStatePHASE_OPEN }

// isUnresponsive reports whether a flow has ended only because its client answers no keep-alive. It
// must match is_unresponsive in bpf/table.h.
func (f *bpfFlow) isUnresponsive() bool {
	return phase(f.State) == bpfFlowStatePHASE_FINISHING && !f.has(bpfFlowStateFLOW_CLIENT_FIN)
}

// isOneShot reports whether this is a UDP flow whose only request has been answered. It must match is_one_shot in bpf/table.h.
func (f *bpfFlow) isOneShot() bool {
	return phase(f.State) == bpfFlowStatePHASE_OPEN && bpfFlowState(f.State)&bpfFlowStateFLOW_ONE_SHOT == bpfFlowStateFLOW_ONE_SHOT
}

func (f *bpfFlow) isCopy() bool { return f.has(bpfFlowStateFLOW_COPY) }

func (f *bpfFlow) idle(now uint32) time.Duration {
	return time.Duration(max(int32(now-f.Seen), 0)) * tick
}

// isLocal reports whether the path ends on this node.
func (p Path) isLocal() bool { return p == PathDirect || p == PathRelay }

func (f *bpfFlow) decode(target TargetKey) Flow {
	return Flow{
		Target:         target,
		Client:         decodeAddrPort(f.Client, f.ClientPort),
		Path:           Path(f.Path),
		Source:         decodeAddrPort(f.Source, f.SourcePort),
		ClientExpects:  f.ClientAck,
		BackendExpects: f.ClientNext,
		Finishing:      phase(f.State) == bpfFlowStatePHASE_FINISHING,
	}
}

// NeedsCollect reports whether [Maps.Collect] may find a target to free, or a frontend that can skip the flow table.
func (m *Maps) NeedsCollect() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.targets {
		if t.retired {
			return true
		}
	}
	return m.mayBecomeFlowless()
}

// Collect reads the whole flow table, and returns the source addresses of the NAT flows that have not ended. It frees
// the targets that [Maps.Apply] has removed, once no flow refers to them. It also lets the packets of a frontend skip
// the flow table, if that frontend diverts every connection and has no flow left.
func (m *Maps) Collect() (map[netip.Addr]bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	named, sources := map[uint16]bool{}, map[netip.Addr]bool{}
	for _, flow := range m.slots() {
		named[flow.Target] = true
		if flow.Path == bpfFlowPathPATH_NAT && phase(atomic.LoadUint32(&flow.State)) <= bpfFlowStatePHASE_OPEN {
			sources[flow.Source.decode()] = true
		}
	}
	m.markFlowless(named)
	if err := m.freeTargets(named); err != nil {
		return nil, fmt.Errorf("free retired targets: %w", err)
	}
	return sources, nil
}
