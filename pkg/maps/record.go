package maps

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// TableID tells one pinned flow table from all others. It outlives the process,
// and has 31 bits, not all zero.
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

// Record is what another node needs to carry a flow on. It names everything by address.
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

// tableID derives from the secret, which is made with the table, and gives none of it away.
func (g bpfGeometry) tableID() TableID {
	sum := sha256.Sum256(binary.LittleEndian.AppendUint64(nil, g.Secret))
	return TableID(max(binary.LittleEndian.Uint32(sum[:])>>1, 1))
}
