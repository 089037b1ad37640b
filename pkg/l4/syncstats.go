package l4

import (
	"net/netip"
	"time"
)

// SyncStats describes the copying of flows between this node and its peers. The
// counts start at zero in each process.
type SyncStats struct {
	// Peers has an entry for each of [SyncOptions.Peers] that is not this node.
	Peers []PeerStats
	// Copies is how many of [Stats.Flows] another node carries.
	Copies int
	// Sent and Received count records, each of which describes one flow.
	Sent, Received uint64
	// Skipped counts the received records that this node could not use.
	Skipped map[SkipReason]uint64
	// Rejected counts the connections, in either direction, that were ended for
	// what came over them.
	Rejected map[RejectReason]uint64
}

// SkipReason says why a flow could not be copied: "no_service" if this node lacks its
// listen address or cannot use its backend, "table_full", or "nat_port".
type SkipReason string

// RejectReason says why a peer's connection was rejected, such as "key".
type RejectReason string

// PeerStats describes what this node gets from one peer.
type PeerStats struct {
	Address netip.AddrPort
	// Connected says that the peer's flows are arriving, and Complete that all of
	// them have since the connection was made.
	Connected, Complete bool
	// Serving is what the peer last told [Balancer.SetServing]. It is false while the peer
	// is away, and if its release of lbd has no such method.
	Serving bool
	// Lag is the age of the newest moment up to which this node has all of the
	// peer's changes. It grows while the peer is away.
	Lag time.Duration
	// Err says why the peer is not connected.
	Err error
}
