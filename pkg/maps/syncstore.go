package maps

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/lbd/lbd/internal/limit"
)

// carrierHeard is a flag beside the carrier's [TableID] in a copy's entry of the carriers map. Store
// sets it when it refreshes the copy, and Sweep clears it.
const carrierHeard = uint32(bpfCarrierCARRIER_HEARD)

// Skipped describes the records that [Maps.Store] could not store.
type Skipped struct {
	// UnknownTarget holds the open flows whose target is not in the maps.
	UnknownTarget []Record
	// TableFull counts the records that found no slot. PortTaken counts those whose NAT port collides with another flow's in the port index.
	TableFull, PortTaken int
}

// Store saves a peer's records as copies of its flows, except where this node has seen a later packet of the flow. A
// copy counts in its target's connections. This node becomes the flow's owner when a packet of the flow arrives here.
//
// A TCP connection cannot fail over if its backend runs on this node or on the peer. Its copy sends
// packets to this node's own stack, which resets the connection.
func (m *Maps) Store(from TableID, records []Record) (Skipped, error) {
	var skipped Skipped
	for batch := range slices.Chunk(records, int(bpfCopyLimitINBOX_COPIES)) {
		if err := m.storeBatch(from, batch, &skipped); err != nil {
			return skipped, fmt.Errorf("store copies of flows: %w", err)
		}
	}
	return skipped, nil
}

func (m *Maps) storeBatch(from TableID, records []Record, skipped *Skipped) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return errClosed
	}

	inbox := m.mmapped.inbox[:0]
	for i := range records {
		r := &records[i]
		switch t := m.targets[r.Target]; {
		case r.Carrier == m.id: // A peer's copy of this node's own flow is ignored.
		case t == nil && r.Stage == StageOpen:
			skipped.UnknownTarget = append(skipped.UnknownTarget, *r)
		case t != nil && !t.retired && (!r.Target.UDP || r.pathAt(t) != PathRelay):
			*m.flowless(t.record.Frontend) = false
			inbox = append(inbox, bpfCopy{Flow: r.encode(t), Carrier: uint32(r.Carrier), Secondhand: r.Carrier != from})
		}
	}
	if _, err := m.objects.LbdStore.Run(&ebpf.RunOptions{Context: uint32(len(inbox))}); err != nil {
		return err
	}
	for i := range inbox {
		switch inbox[i].Outcome {
		case bpfOutcomeOUTCOME_TABLE_FULL:
			skipped.TableFull++
		case bpfOutcomeOUTCOME_PORT_TAKEN:
			skipped.PortTaken++
		default:
		}
	}
	return nil
}

// pathAt returns the path that the record's copy takes on this node, given its local target.
func (r *Record) pathAt(t *target) Path {
	if r.Path.isLocal() || Path(t.record.Path).isLocal() {
		return PathRelay
	}
	return r.Path
}

func (r *Record) encode(t *target) bpfFlow {
	state := bpfFlowStatePHASE_OPEN + bpfFlowState(r.Stage-StageOpen)
	if r.Answered {
		state |= bpfFlowStateFLOW_ANSWERED
	}
	if r.ClientFIN {
		state |= bpfFlowStateFLOW_CLIENT_FIN
	}
	if r.BackendFIN {
		state |= bpfFlowStateFLOW_BACKEND_FIN
	}
	return bpfFlow{
		Client: encodeAddr(r.Client.Addr()), ClientPort: swapPort(r.Client.Port()),
		Source: encodeAddr(r.Source.Addr()), SourcePort: swapPort(r.Source.Port()),
		Frontend: t.record.Frontend, Target: t.id, Path: bpfFlowPath(r.pathAt(t)),
		State: uint32(state), Seen: uint32(min(r.Idle, 2*limit.MaxIdleTimeout) / tick),
		ClientNext: r.BackendExpects, ClientAck: r.ClientExpects,
	}
}

// Sweep deletes the copies of one peer's flows that no Store has refreshed since the last Sweep. of is
// the id of that peer's table. Call Sweep each time that the peer has sent all of its flows.
func (m *Maps) Sweep(of TableID) error {
	for bucket := 0; bucket < int(m.geometry.Buckets); bucket += listedBuckets {
		if err := m.sweepPiece(of, bucket); err != nil {
			return fmt.Errorf("drop copies of flows: %w", err)
		}
	}
	return nil
}

func (m *Maps) sweepPiece(of TableID, first int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return errClosed
	}
	for slot, live := range m.slotsIn(first, min(first+listedBuckets, len(m.mmapped.tags))) {
		// Only Store and Sweep write the carrier, so checking it first avoids reading most flows.
		switch carrier := m.carrier(slot); *carrier {
		case uint32(of) | carrierHeard:
			*carrier = uint32(of)
		case uint32(of):
			flow := bpfFlow{State: atomic.LoadUint32(&live.State)}
			if !flow.isCopy() || phase(flow.State) > bpfFlowStatePHASE_FINISHING {
				continue
			}
			if err := m.forget(slot, flow.State); err != nil {
				return err
			}
		}
	}
	return nil
}

// forget drops a slot's flow, unless its state has changed from the given one.
func (m *Maps) forget(slot, state uint32) error {
	_, err := m.objects.LbdForget.Run(&ebpf.RunOptions{Context: bpfSlotRequest{Slot: slot, State: state}})
	return err
}

func (m *Maps) carrier(slot uint32) *uint32 {
	return &m.mmapped.carriers[slot/bucketSlots].OfSlot[slot%bucketSlots]
}
