package l4

import (
	"crypto/tls"
	"net/netip"
	"time"
)

// Protocol is the transport that a service balances.
type Protocol string

// The protocols. The empty value means TCP.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Forward says how packets reach a backend.
type Forward string

// The forwarding modes. The empty value means NAT.
const (
	// NAT rewrites both addresses, and replies return through this node.
	NAT Forward = "nat"
	// DSR rewrites only the MAC addresses, and replies go straight to the
	// client. Backends must be on this node's segment, hold the listen
	// address on a loopback device, and serve its port.
	DSR Forward = "dsr"
	// IPIP is DSR across routers: each packet travels inside another IP header,
	// which the backend's own tunnel device takes off.
	IPIP Forward = "ipip"
)

// VIP says who puts a service's listen and source addresses on the node.
type VIP string

// The ways to hold an address. The empty value means VIPLocal.
const (
	// VIPLocal adds the addresses that the node lacks, and announces them by ARP or NDP.
	VIPLocal VIP = "local"
	// VIPExternal leaves the addresses to another program, such as keepalived. The node need not hold them yet.
	VIPExternal VIP = "external"
	// VIPRouted keeps the addresses on lo while [Balancer.Attract] is set to true, for a routing daemon to announce.
	VIPRouted VIP = "routed"
	// VIPElected is for several nodes with the same services, of which the caller elects one to hold the addresses. See [Balancer.Hold].
	VIPElected VIP = "elected"
)

// Balance says how a new connection gets its backend.
type Balance string

// The balancing methods. The empty value means Maglev.
const (
	// Maglev hashes the client's address and port. The result depends only on the backends' addresses and
	// weights, so every node picks the same backend.
	Maglev Balance = "maglev"
	// LeastConn picks a backend with the fewest connections for its weight.
	LeastConn Balance = "least-conn"
	// LeastLoad compares two backends, and picks the one to which clients have lately sent fewer packets with payload, for
	// its weight. An idle connection counts for little.
	LeastLoad Balance = "least-load"
	// SourceHash is Maglev with a hash of the client's address alone, so all of a client's connections get one backend.
	SourceHash Balance = "source"
)

// ResetReason says why connections were reset. It is a key of [Stats.Resets].
type ResetReason string

// The reasons that a caller gives in [Backend.Reset].
const (
	ResetDown         ResetReason = "down"
	ResetDrainTimeout ResetReason = "drain_timeout"
	// ResetRefused is for a UDP backend on which nothing listens. Its clients' next datagrams go to another backend.
	ResetRefused ResetReason = "refused"
	// ResetRemoved is for a backend that has left its pool. The balancer also uses it for a backend that is omitted from a service.
	ResetRemoved ResetReason = "removed"
)

// The reasons that the balancer finds by itself.
const (
	resetNoBackend   ResetReason = "no_backend"
	resetRebalance   ResetReason = "rebalance"
	resetIdleTimeout ResetReason = "idle_timeout"
)

// Service is a set of addresses whose connections go to a set of backends.
//
// An open connection is tied only to its listen address and its backend's address. Every other field, including Name,
// can change without disturbing it.
type Service struct {
	// Name labels statistics and errors. It must be unique.
	Name string
	// Listen holds the virtual addresses. Those that the node lacks are added
	// to it and announced. The wildcards 0.0.0.0 and :: stand for every address of their family that the node
	// has, now or later, and that no service lists with the same port. A wildcard needs NAT, and binds its port.
	Listen   []netip.AddrPort
	Protocol Protocol
	Forward  Forward
	Balance  Balance
	VIP      VIP
	// Sources holds the source addresses that backends see under NAT. They are added to the node like Listen
	// addresses. An address family without a source uses the node's own address, and so do proxied connections.
	Sources []netip.Addr
	// Allow, unless empty, holds the only clients that may open a connection, diverted
	// or not. It has at most 1,024 prefixes. Connections that are already open go on.
	Allow []netip.Prefix
	// IdleTimeout is how long a connection may be silent before it is reset. Zero means 24 hours for TCP and one minute for
	// UDP. Where replies bypass this node, a TCP client is sent a keep-alive after 30 s, and its answer restarts the timeout.
	IdleTimeout time.Duration
	// ConnectionLog writes a line to [Options.Logger] when each connection ends, unless it was diverted. The kernel
	// keeps the lines of connections that end while no Balancer is open, and the next Balancer writes them.
	ConnectionLog bool
	// Backends holds every backend that may have connections, including draining backends. The connections of an omitted backend are reset.
	// The exception is a connection that the client has half-closed and whose replies bypass this node: it is not counted, and continues.
	Backends []Backend
	// Split, unless empty, divides new connections between groups of Backends. A backend in no group gets none. If no backend
	// of a group takes new connections, that group's share of them is refused.
	Split []Share
	// Divert, unless nil, hands some TCP connections to the caller. The service then needs Backends only for
	// the remaining connections, and for [Divert.Passthrough].
	Divert *Divert
	// Optional marks a service that must not stand in the way of the others. An interface that leads only to such
	// services' backends is attached as under [HookAuto], and if that is not possible, those backends are proxied.
	// If it is a veth or a bridge, the clients behind it are left to the host, which routes them or has them proxied.
	Optional bool

	// AcceptProxy holds the networks whose connections must begin with a PROXY header, of either version. The address in the header
	// then counts as the client's address, except that Allow and Divert still test the sender's address. Such connections are
	// proxied. AcceptProxy and [Divert.Sources] together may have at most 1,000 prefixes.
	AcceptProxy []netip.Prefix
	// ProxyProtocol says which PROXY header Backends get. With a header, every connection is proxied.
	ProxyProtocol ProxyProtocol
	// SNI picks one of Pools by the server name in a client's TLS ClientHello. If there is any route, every connection
	// is proxied, and its client must send data before the server does. A connection that matches no route is diverted
	// if Divert selects it.
	SNI []SNIRoute
	// SNIFallback sends a connection to Backends if it matches no SNI route and is not diverted. Otherwise such a connection is refused.
	SNIFallback bool
	// TLS is for the routes with [SNITerminate]. A client has 10 seconds for its handshake, and only then is a backend dialled.
	TLS *tls.Config
	// Pools holds every pool that has an SNI route, or may still have connections from one.
	Pools []Pool
}

// Backend is one server of a [Service].
type Backend struct {
	Address netip.AddrPort
	// Weight is the backend's share of new connections, relative to the other backends. With zero it gets no
	// new connections, and keeps its existing ones.
	Weight uint32
	// Reset, unless empty, resets the backend's connections, idle ones too,
	// and gives it no new ones.
	Reset ResetReason
	// Note is the caller's own record of the backend, of at most 510 bytes. It
	// is pinned, and [Balancer.Backends] returns it after a restart.
	Note string
}
