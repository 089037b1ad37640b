package maps

import (
	"net/netip"
	"time"
)

// Config is the whole desired state of the data path.
type Config struct {
	Frontends []Frontend
	// Links holds a [Hop] for each interface that the data path is attached to, at most 32. The data path handles only frames
	// addressed to a link's SourceMAC. A reply to a client that no route covers leaves by the link on which its flow arrived.
	Links []Hop
	// Routes holds the routes from this node to clients, for NAT replies. The longest prefix wins.
	Routes []Route
	// ListenVLANs holds a hop for each listen address that is on a VLAN. Replies to a client that no route
	// covers use this hop instead of the VLAN's parent link.
	ListenVLANs map[netip.Addr]Hop
	// NATPorts holds the source ports for NAT.
	NATPorts []uint16
	// VLANs is true if the NIC may strip a frame's VLAN tag before XDP runs. XDP then leaves the sending
	// of resets and ICMP errors to tc, which knows the tag.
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
	Balance Balance
	// Stateless makes a packet without a flow go to the target that Table selects, by DSR or IPIP according to the target's Path.
	Stateless bool
	// Allow, unless empty, holds at most 1,024 prefixes, and only clients within them may open a
	// connection. The packets of all other clients are dropped unanswered.
	Allow []netip.Prefix
	// Sources holds at most 8 source addresses for PathNAT. If it is empty, each target's Source is used.
	Sources []netip.Addr
	// Floating says that Sources can move between nodes. A packet to such an address that has neither a flow nor a socket
	// is then dropped for as long as a peer may still send a copy of its flow, instead of being reset by the host.
	Floating bool
	// IdleTimeout is how long a silent flow is kept.
	IdleTimeout time.Duration
	// ConnectionLog makes the data path count each flow's payload, and report its end to [Maps.TakeEndedFlows].
	ConnectionLog bool
	// Targets holds each backend once. At most 1,024 may have a weight.
	Targets []Target
	// Table is the Maglev table: 65,537 indexes into the Targets that have a weight, or [NoTarget]. It is empty if no target has a weight.
	// Apply keeps the slice, and skips the write when it gets the same slice again, so the caller must not modify it.
	Table []uint16
	// Divert, if not nil, selects connections that go to the relay socket instead of a Target.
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
	// Note is text of the caller's own, which is kept in a pinned map. The next process can read it with
	// [Maps.Targets]. It has at most 510 bytes.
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
	// PathDirect passes the flow to a backend on this node that listens on the frontend's port. If there
	// is no listener, the flow uses PathRelay.
	PathDirect = Path(bpfFlowPathPATH_DIRECT)
	// PathRelay hands the flow to the socket given to [Maps.SetRelay]. While there is no socket, a new flow goes to another target.
	PathRelay = Path(bpfFlowPathPATH_RELAY)
)

// Hop is a next hop: the interface and the neighbour that a packet is sent to.
type Hop struct {
	// Interface is the index of the device to send on.
	Interface int
	// Port is the index of the physical device on which XDP sends. If Port is zero, XDP passes the packet to tc.
	Port int
	// VLAN is the VLAN id with which XDP tags the frame, or zero for no tag.
	VLAN uint16
	// Redirect says that XDP can redirect frames from other devices to Port. Without it, XDP passes such frames to tc.
	Redirect bool
	MTU      int
	// Neighbour is the next hop's address. If it is zero, the kernel routes the packet.
	Neighbour netip.Addr
	// MAC is the neighbour's MAC address, or zero to have the kernel resolve it. SourceMAC is the interface's own MAC address.
	MAC, SourceMAC [6]byte
	// RepliesOnly is for [Config.Links] that are attached at tc alone. A client's packet that arrives on such a link
	// and has no flow passes to the host, as if the link were not attached.
	RepliesOnly bool
}

// Route gives the next hop for the clients in a prefix. The zero Hop stands for the link on which the flow arrived.
type Route struct {
	Prefix netip.Prefix
	Hop    Hop
}
