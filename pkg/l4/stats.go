package l4

import "net/netip"

// Stats is a reading of a [Balancer]. What the kernel counts is pinned, and so
// runs on across a restart.
type Stats struct {
	// Interfaces holds the attached interfaces; none under HookUserspace.
	Interfaces []InterfaceStats
	// Backends holds an entry for each backend of each service.
	Backends []BackendStats
	// Flows is how many of the flow table's MaxFlows entries are in use.
	Flows, MaxFlows int
	// Drops counts dropped packets by reason.
	Drops map[DropReason]uint64
	// Resets counts reset connections by reason.
	Resets map[ResetReason]uint64
}

// DropReason says why a packet was dropped, such as "no_flow".
type DropReason string

// InterfaceStats describes an attached interface.
type InterfaceStats struct {
	Name string
	// Hook is HookXDP or HookTC.
	Hook Hook
}

// BackendStats is the traffic between one service and one of its backends.
type BackendStats struct {
	Service string
	Address netip.AddrPort
	// Connections is how many are open now, half-open ones included.
	Connections int
	// Proxied is how many of Connections pass through this process, and so end
	// with it.
	Proxied int
	// Opened counts the connections given to the backend.
	Opened uint64
	// Packets and Bytes count both directions, as far as they pass this node.
	Packets, Bytes uint64
	// Replies grows whenever the backend sends payload through this node.
	Replies uint64
}
