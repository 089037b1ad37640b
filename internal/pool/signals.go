package pool

import (
	"net/netip"
	"time"
)

// Signals is the input of one decision: a pool's settings, its members, and the latest probes and Leases.
type Signals struct {
	Policy Policy
	// Members holds the pool's members, each address once. The state of an address that is left out is forgotten.
	Members []Member
	// Counted is when the members' traffic counters were last read. It is zero if they never were.
	Counted time.Time
	// Probes holds the reports since the last decision, in order of arrival.
	Probes []Probe
	// Leases holds the heartbeat Leases as the API last showed them. It is valid only if Listed
	// is true, which means that the API has listed the Leases.
	Leases []Lease
	Listed bool
	// Optional is set if other pools can take all of this pool's work, as is true of a canary. The pool then does not
	// fail open, and the drain timeouts of its backends keep running.
	Optional bool
}

// Lease is a backend's heartbeat: a Kubernetes Lease that the backend keeps renewing to show that it
// is alive. It belongs to each member whose name or alias equals its Hostname, its Holder or its Name.
type Lease struct {
	// Name is the Lease's unique name, Hostname its hostname label, and Holder its holder identity.
	Name, Hostname, Holder string
	// RenewTime is on the holder's clock, so lbd only checks whether it has changed, and never compares it with its own clock.
	RenewTime time.Time
	// Duration is the Lease's own duration, or zero if it states none.
	Duration time.Duration
}

// Policy is a pool's settings.
type Policy struct {
	// Interval is the time between probes. With zero there are none, and every
	// member counts as healthy.
	Interval time.Duration
	// Rise is how many passes in a row make a backend ready again.
	Rise int
	// DownAfter is how long a backend may answer nothing before it is down.
	DownAfter time.Duration
	// DrainTimeout is how long a draining backend keeps its connections.
	DrainTimeout time.Duration
	// SlowStart is how long a backend takes to reach its weight.
	SlowStart time.Duration
	// StaleAfter is how long a Lease may go unrenewed before it is stale. With zero, heartbeat Leases are ignored.
	StaleAfter time.Duration
	// LeaseSource identifies the cluster and the query that the Leases come from. When it changes, all earlier Leases
	// are forgotten, so that the ones which are no longer listed do not count as deleted.
	LeaseSource string
}

// Listing is a member's condition in its EndpointSlice. The constants are ordered from best to worst.
type Listing string

const (
	// ListedReady means that the endpoint is ready. The empty value means the same.
	ListedReady Listing = "ready"
	// ListedServing means that the endpoint is terminating, but can still serve if no other is ready.
	ListedServing Listing = "serving"
	// ListedUnready means that the endpoint is not ready.
	ListedUnready Listing = "unready"
	// ListedTerminating means that the endpoint is terminating and no longer serves.
	ListedTerminating Listing = "terminating"
)

// Member is one backend of the pool as an input to [Decide]: what the config, the cluster and the data path say of it.
type Member struct {
	Name string
	// Alias is the name that the member shares with others, such as the other addresses of its pod or host name. It may be empty.
	Alias   string
	Address netip.AddrPort
	Weight  uint32
	// Backup means that the member takes new work only while no primary member is ready.
	Backup bool
	// Host is the host name that the member's address was resolved from, if any.
	Host string
	// Removed marks a member that has left the config, the EndpointSlices or its host name's addresses.
	Removed bool
	// PoolRemoved means that the member was removed together with its whole pool.
	PoolRemoved bool
	// Discovered marks a member that comes from an EndpointSlice, and not from the config. It stays set after a removal.
	Discovered bool
	Listing    Listing
	// DrainRequest describes the drain request in force. It is empty if there is none.
	DrainRequest string
	// DrainDeadline is when a drain request has the member's connections reset. If it is zero, the drain timeout applies.
	DrainDeadline time.Time
	// Connections counts the member's open connections.
	Connections int
	// LastPacket is when a packet to or from the member was last seen. Under DSR and IPIP, Connections
	// leaves out a half-closed connection, so only LastPacket shows that it is still in use.
	LastPacket time.Time
	// LastPayload is when the member last sent payload through lbd.
	LastPayload time.Time
	// Paths holds a [Path] for each service that forwards to the pool at L4, and one for lbd's own
	// proxied connections, if there are any. It may be empty if no service has a NAT source address.
	Paths []Path
	// LastUnanswered is when the member last left a client's SYN unanswered.
	LastUnanswered time.Time
	// UDP is set if a UDP service uses the member. LastRefusal is when the member last answered a client with an ICMP error.
	UDP         bool
	LastRefusal time.Time
	// Adopt is the saved state, from an earlier process or from before a reload, that the member
	// starts in if it is new to the pool. If it is nil, the member awaits its first probe.
	Adopt *Record
}

// Outcome is the result of a probe.
type Outcome int

const (
	// Pending means that the backend has begun to answer, and the probe has not finished yet.
	Pending Outcome = iota
	// Passed means that the backend is healthy.
	Passed
	// Failed means that the backend said that it is not healthy.
	Failed
	// ShuttingDown means that the backend failed the probe and said that it is shutting down.
	ShuttingDown
	// Broken means that the backend answered, but did not say whether it is healthy: a reset, a
	// bad handshake, or a stall after the first bytes.
	Broken
	// Refused means that the backend refused the connection or the datagram.
	Refused
	// Silent means that nothing came back, or that the host is unreachable.
	Silent
	// Unsent means that this node could not send the probe, for example for lack of a descriptor or of CPU time. It
	// says nothing about the backend.
	Unsent
)

// Probe is a report from one probe. A probe makes at most one [Pending] report, and then one
// with its verdict, which is its final [Outcome].
type Probe struct {
	Address netip.AddrPort
	// Source is the NAT source address that the probe was sent from, or zero for the node's own address.
	Source netip.Addr
	// Datagram is set if the probe was an empty UDP datagram. Its verdict sets or clears [Record.Refusing].
	Datagram bool
	Outcome  Outcome
	// Detail says in words why a probe did not pass.
	Detail string
	// Started is when the probe began. It orders the probes, which overlap and may end in any order.
	Started time.Time
	// Heard is when the latest byte or reset arrived from the backend. It is zero if nothing has.
	Heard time.Time
	// Reached means that the backend's own host accepted or refused the connection.
	Reached bool
}
