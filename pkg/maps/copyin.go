package maps

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/lbd/lbd/internal/limit"
)

const carrierHeard = uint32(bpfCarrierCARRIER_HEARD)

// Leftovers is what [Maps.Store] could not take in.
type Leftovers struct {
	// Strangers holds the open flows whose target is not in the maps.
	Strangers []Record
	// TableFull and PortTaken count those that found no slot, and those whose NAT
	// port shares its place in the index with another flow's.
	TableFull, PortTaken int
}

// Store takes in what another node's table says of its flows. A record becomes a copy,
// unless this node has seen a later packet of that flow. A copy counts as any flow does,
// and this node carries it from the first packet that comes here.
//
// A TCP connection to a backend on either node cannot move. Its copy leads to this node's
// own stack, which resets it.
func (m *Maps) Store(from TableID, records []Record) (Leftovers, error) {
	var left Leftovers
	for batch := range slices.Chunk(records, int(bpfCopyLimitINBOX_COPIES)) {
		if err := m.storeBatch(from, batch, &left); err != nil {
			return left, fmt.Errorf("store copies of flows: %w", err)
		}
	}
	return left, nil
}

func (m *Maps) storeBatch(from TableID, records []Record, left *Leftovers) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return errClosed
	}

	inbox := m.shared.inbox[:0]
	for i := range records {
		r := &records[i]
		switch t := m.targets[r.Target]; {
		case r.Carrier == m.id: // this table knows best
		case t == nil && r.Stage == StageOpen:
			left.Strangers = append(left.Strangers, *r)
		case t != nil && !t.retired && (!r.Target.UDP || r.pathAt(t) != PathRelay):
			inbox = append(inbox, bpfCopy{Flow: r.encode(t), Carrier: uint32(r.Carrier), Hearsay: r.Carrier != from})
		}
	}
	if _, err := m.objects.LbdStore.Run(&ebpf.RunOptions{Context: uint32(len(inbox))}); err != nil {
		return err
	}
	for i := range inbox {
		switch inbox[i].Outcome {
		case bpfOutcomeOUTCOME_TABLE_FULL:
			left.TableFull++
		case bpfOutcomeOUTCOME_PORT_TAKEN:
			left.PortTaken++
		default:
		}
	}
	return nil
}

// pathAt returns the path of the record's copy.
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

// Sweep drops the copies of a table's flows that no Store has named since the last
// Sweep. Call it each time that the table has listed all that it carries.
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
	for slot, live := range m.slotsIn(first, min(first+listedBuckets, len(m.shared.tags))) {
		// Only Store and Sweep write it, so the flow itself is read only if need be.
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

// forget drops a slot's flow, unless that has left the state.
func (m *Maps) forget(slot, state uint32) error {
	_, err := m.objects.LbdForget.Run(&ebpf.RunOptions{Context: bpfSlotRequest{Slot: slot, State: state}})
	return err
}

func (m *Maps) carrier(slot uint32) *uint32 {
	return &m.shared.carriers[slot/bucketSlots].OfSlot[slot%bucketSlots]
}
