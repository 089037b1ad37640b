package maps

import (
	"net/netip"
	"time"
)

// Config is the whole desired state of the data path.
type Config struct {
	Frontends []Frontend
	// Links holds a hop for each attached interface, at most 32. Only frames
	// addressed to the SourceMAC of one are looked at, and replies to a client
	// that no route covers leave by the link that its flow came in on.
	Links []Hop
	// Routes leads NAT replies to their clients. The longest prefix wins.
	Routes []Route
	// ListenVLANs holds a hop for each listen address that is on a VLAN. It takes the place
	// of the link below that VLAN, for replies to a client that no route covers.
	ListenVLANs map[netip.Addr]Hop
	// NATPorts holds the source ports for NAT.
	NATPorts []uint16
	// VLANs says that frames may come to XDP with their tag stripped by the NIC. It then
	// leaves lbd's own answers to tc, which knows the tag.
	VLANs bool
}

// Listener is an address that clients connect to.
type Listener struct {
	Address netip.AddrPort
	// UDP is false for TCP.
	UDP bool
}

// Frontend is a Listener and its backends.
type Frontend struct {
	Listener
	// LeastConn picks the target with the fewest flows for its weight, and
	// leaves only ties to Table.
	LeastConn bool
	// Stateless forwards a packet that has no flow by Table alone, as PathDSR does, or
	// in a tunnel if that is the target's Path.
	Stateless bool
	// Allow, unless empty, holds at most 1,024 prefixes, one of which must cover a client
	// for it to open a connection. The packets of all others are dropped unanswered.
	Allow []netip.Prefix
	// Sources holds at most 8 addresses for PathNAT, in place of each target's own.
	Sources []netip.Addr
	// Floating says that Sources move between nodes. A packet to one of them that has neither a
	// flow nor a socket then waits for a peer's copy of its flow, and is not reset by the host.
	Floating bool
	// IdleTimeout is how long a silent flow is kept.
	IdleTimeout time.Duration
	// Targets holds each backend once. At most 1,024 may have a weight.
	Targets []Target
	// Table is the Maglev table: 65,537 indexes into those Targets that have a weight. It is empty
	// if there are none. Apply keeps the slice, and skips writing it when it is given the same
	// slice again, so it must not be changed.
	Table []uint16
	// Divert, if not nil, takes some connections before any Target does.
	Divert *Divert
}

// Target is a backend behind a Frontend.
type Target struct {
	Backend netip.AddrPort
	// Path applies to new flows. A flow keeps the path that it began with.
	Path Path
	// Source is this node's address for PathNAT and PathIPIP.
	Source netip.Addr
	// Hop leads to the backend. With the zero Hop, its packets are dropped.
	Hop Hop
	// Weight is zero for a target that takes no new flows.
	Weight uint32
	// Note is pinned for the next process. It has at most 510 bytes.
	Note string
}

// TargetKey names a Target.
type TargetKey struct {
	Listener
	Backend netip.AddrPort
}

// Path is how a flow reaches its backend.
type Path uint8

// The paths.
const (
	// PathNAT rewrites both addresses.
	PathNAT = Path(bpfFlowPathPATH_NAT)
	// PathDSR rewrites the MAC addresses alone.
	PathDSR = Path(bpfFlowPathPATH_DSR)
	// PathIPIP puts each packet inside another IP header, from Source to the backend.
	PathIPIP = Path(bpfFlowPathPATH_IPIP)
	// PathDirect leaves the flow to this node's own listener on that port. A
	// flow that finds none takes PathRelay.
	PathDirect = Path(bpfFlowPathPATH_DIRECT)
	// PathRelay hands the flow to the socket given to [Maps.SetRelay]. While there
	// is none, a new flow goes to another target.
	PathRelay = Path(bpfFlowPathPATH_RELAY)
)

// Hop is a way out of the node.
type Hop struct {
	// Interface is the index of the device to send on.
	Interface int
	// Port is the index of the device on which XDP sends instead, with the tag
	// VLAN unless that is zero. If Port is zero, the packet goes on to tc.
	Port int
	VLAN uint16
	// Redirect says that XDP can send on Port a frame that came in on another device.
	// Without it, such a frame goes on to tc.
	Redirect bool
	MTU      int
	// Neighbour is the next hop's address. If it is zero, the kernel routes the packet.
	Neighbour netip.Addr
	// MAC is the neighbour's. If it is zero, the kernel resolves it.
	MAC, SourceMAC [6]byte
}

// Route leads to the clients of a prefix. The zero Hop stands for the link that
// the flow came in on.
type Route struct {
	Prefix netip.Prefix
	Hop    Hop
}
