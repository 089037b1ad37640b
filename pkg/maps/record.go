package maps

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// TableID identifies a pinned flow table. It outlives the process, has 31 bits, and is never zero.
type TableID uint32

// Stage is how far the connection of a [Record] has come.
type Stage uint8

// The stages. A half-open flow has no record.
const (
	StageOpen Stage = iota + 1
	// StageFinishing follows the client's FIN or its long silence, where the backend's side does not pass.
	StageFinishing
	StageClosed
	// StageAborted follows a reset by the node that carried the flow.
	StageAborted
)

// Record is what a peer needs to take a flow over. It holds addresses, and none of this table's
// ids.
type Record struct {
	Flow
	Stage Stage
	// Answered says that the backend's SYN-ACK was seen.
	Answered, ClientFIN, BackendFIN bool
	// Idle is the time since the flow's last packet, to 10 ms.
	Idle time.Duration
	// Carrier is the table of the node that saw that packet.
	Carrier TableID
}

// tableID is a hash of the table's secret, so that it is as unique as the secret but does not
// reveal it.
func (g bpfGeometry) tableID() TableID {
	sum := sha256.Sum256(binary.LittleEndian.AppendUint64(nil, g.Secret))
	return TableID(max(binary.LittleEndian.Uint32(sum[:])>>1, 1))
}
