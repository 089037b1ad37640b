package maps

import (
	"fmt"
	"iter"
	"net/netip"
	"sync/atomic"

	"github.com/cilium/ebpf"
)

// Flow is a connection in the flow table, or one that has just been aborted.
type Flow struct {
	Target TargetKey
	Client netip.AddrPort
	Path   Path
	// Source is what the backend takes for the client under PathNAT.
	Source netip.AddrPort
	// ClientExpects and BackendExpects are the TCP sequence numbers that each
	// side would accept a reset with.
	ClientExpects, BackendExpects uint32
	// Finishing says that the client has sent FIN, and that the backend's side
	// does not pass this node. Most such connections have already ended.
	Finishing bool
}

func phase(state uint32) bpfFlowState { return bpfFlowState(state) & bpfFlowStatePHASE_MASK }

// slots yields each slot that holds a flow. The data path may change it meanwhile.
func (m *Maps) slots() iter.Seq2[uint32, *bpfFlow] { return m.slotsIn(0, len(m.shared.tags)) }

// slotsIn does so for the buckets from first up to end.
func (m *Maps) slotsIn(first, end int) iter.Seq2[uint32, *bpfFlow] {
	return func(yield func(uint32, *bpfFlow) bool) {
		for bucket := first; bucket < end; bucket++ {
			for i, tag := range m.shared.tags[bucket].Bytes {
				slot := uint32(bucket)*bucketSlots + uint32(i)
				if tag != 0 && !yield(slot, &m.shared.flows[slot]) {
					return
				}
			}
		}
	}
}

// Abort ends the flows of the given targets and of all retired ones. From then
// on the data path answers their packets with resets. It returns those that
// were past their handshake, whose idle ends the caller should tell.
//
// Finishing flows of a retired target go on while their frontend lasts: they
// count as no connection, so the caller could not wait for them.
func (m *Maps) Abort(targets []TargetKey) ([]Flow, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	doomed := map[uint16]doom{}
	for key, t := range m.targets {
		switch {
		case t.retired && m.frontends[key.Listener] != nil:
			doomed[t.id] = doom{key, bpfFlowStatePHASE_OPEN}
		case t.retired:
			doomed[t.id] = doom{key, bpfFlowStatePHASE_FINISHING}
		}
	}
	for _, key := range targets {
		if t := m.targets[key]; t != nil {
			doomed[t.id] = doom{key, bpfFlowStatePHASE_FINISHING}
		}
	}
	if len(doomed) == 0 {
		return nil, nil
	}

	judge := func(record *bpfFlow) (doom, bool) {
		d, ok := doomed[record.Target]
		return d, ok
	}
	var aborted []Flow
	for slot, live := range m.slots() {
		if _, ok := doomed[live.Target]; !ok {
			continue
		}
		flow, err := m.abortSlot(slot, judge)
		if err != nil {
			return aborted, fmt.Errorf("abort a flow: %w", err)
		}
		if flow != nil {
			aborted = append(aborted, *flow)
		}
	}
	return aborted, nil
}

// doom says that a target's flows are to be aborted, up to a phase.
type doom struct {
	target TargetKey
	upTo   bpfFlowState
}

// abortSlot aborts a slot's flow if judge dooms it. It returns nil if the slot holds
// nothing that needs a reset.
func (m *Maps) abortSlot(slot uint32, judge func(*bpfFlow) (doom, bool)) (*Flow, error) {
	live := &m.shared.flows[slot]
	// A round is lost only to a change of state, and a flow has few of those.
	for {
		state := atomic.LoadUint32(&live.State)
		record := *live
		record.State = state
		d, ok := judge(&record)
		if !ok || phase(state) < bpfFlowStatePHASE_HALF_OPEN || phase(state) > d.upTo {
			return nil, nil
		}

		done, err := m.objects.LbdAbort.Run(&ebpf.RunOptions{Context: bpfAbortRequest{Slot: slot, State: state}})
		switch {
		case err != nil:
			return nil, err
		case done == 0:
			continue
		case phase(state) == bpfFlowStatePHASE_HALF_OPEN:
			return nil, nil
		}
		// Packets moved the numbers on until the abort. A new SYN may have taken the slot since.
		if last := *live; last.Client == record.Client && last.ClientPort == record.ClientPort {
			record.ClientAck, record.ClientNext = last.ClientAck, last.ClientNext
		}
		return new(record.decode(d.target)), nil
	}
}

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

// Retired reports whether any target waits for [Maps.Collect].
func (m *Maps) Retired() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.targets {
		if t.retired {
			return true
		}
	}
	return false
}

// Collect reads the whole flow table. It frees the retired targets that no flow
// names any more, and returns the source addresses of the NAT flows that have
// not ended.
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
	if err := m.freeTargets(named); err != nil {
		return nil, fmt.Errorf("free retired targets: %w", err)
	}
	return sources, nil
}
