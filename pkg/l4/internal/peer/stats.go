package peer

import (
	"net/netip"
	"time"
)

// Stats describes a [Node]. The counts start at [Open].
type Stats struct {
	// Peers has an entry for each peer that is not this node, in the given order.
	Peers []Status
	// Sent and Received count records.
	Sent, Received uint64
	// Rejected counts the connections, in either direction, that were ended for
	// what came over them. It has every reason.
	Rejected map[Reason]uint64
}

// Status describes what this node gets from one peer.
type Status struct {
	Address netip.AddrPort
	// Connected says that the peer's flows are arriving, and Complete that all of
	// them have since the connection was made.
	Connected, Complete bool
	// Serving is the latest that the peer said of itself over this connection. It is false
	// if that was over 3 s ago, and for a peer that speaks only version 1.
	Serving bool
	// Lag is the age of the newest moment up to which this node has all of the
	// peer's changes. Before there is one, it counts from when the peer was named.
	Lag time.Duration
	// Err says why the peer is not connected.
	Err error
}

// Stats does not wait for the table. After [Node.Close] it has the final counts.
func (n *Node) Stats() Stats {
	stats := Stats{Sent: n.sent.Load(), Received: n.received.Load(), Rejected: map[Reason]uint64{}}
	for reason, count := range n.rejected {
		stats.Rejected[reason] = count.Load()
	}
	for _, l := range n.currentLinks() {
		if s := l.snapshot(); !s.self {
			stats.Peers = append(stats.Peers, Status{
				Address:   l.address,
				Connected: s.err == nil,
				Complete:  s.complete,
				Serving:   time.Since(s.servingAt) < deadAfter,
				Lag:       time.Since(s.upTo),
				Err:       s.err,
			})
		}
	}
	return stats
}
