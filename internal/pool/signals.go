package pool

import (
	"net/netip"
	"time"
)

// Signals is all that is known of a pool at one moment.
type Signals struct {
	Policy Policy
	// Members has each address once. The state of an address that is left out is forgotten.
	Members []Member
	// Counted is when the members' traffic was last read; zero if it never was.
	Counted time.Time
	// Probes holds the reports since the last decision, in order of arrival.
	Probes []Probe
	// Leases holds the heartbeat Leases as the API last showed them. It means
	// nothing unless Listed is set.
	Leases []Lease
	Listed bool
	// Optional says that other pools can take all of this one's work, as they can a
	// canary's. It then does not fail open, and its drain clocks run.
	Optional bool
}

// Lease is a heartbeat. It belongs to each member whose name or alias equals its
// Hostname, its Holder or its Name.
type Lease struct {
	// Name is unique.
	Name, Hostname, Holder string
	// RenewTime is on the holder's clock, so only a change of it counts.
	RenewTime time.Time
	// Duration is zero if it has none.
	Duration time.Duration
}

// Policy is a pool's settings.
type Policy struct {
	// Interval is the time between probes. With zero there are none, and every
	// member counts as healthy.
	Interval time.Duration
	// Rise is how many passes in a row make a backend ready again.
	Rise int
	// DownAfter is how much silence makes a backend down.
	DownAfter time.Duration
	// DrainTimeout is how long a draining backend keeps its connections.
	DrainTimeout time.Duration
	// SlowStart is how long a backend takes to reach its weight.
	SlowStart time.Duration
	// StaleAfter is how long a Lease may go unrenewed. With zero, none counts.
	StaleAfter time.Duration
	// LeaseSource says where the Leases come from. When it changes, all that was known of
	// them is forgotten, so that those which are no longer listed do not count as deleted.
	LeaseSource string
}

// Listing is what an EndpointSlice says of a member, from best to worst.
type Listing string

const (
	// ListedReady can serve. The empty value means the same.
	ListedReady Listing = "ready"
	// ListedServing is terminating, but can serve if no other does.
	ListedServing Listing = "serving"
	// ListedUnready cannot serve for now.
	ListedUnready Listing = "unready"
	// ListedTerminating will not serve again.
	ListedTerminating Listing = "terminating"
)

// Member is what the config, the cluster and the data path say of a backend.
type Member struct {
	Name string
	// Alias, unless empty, is a name that it shares with its other addresses.
	Alias   string
	Address netip.AddrPort
	Weight  uint32
	// Removed marks a member that has left the config or the EndpointSlices.
	Removed bool
	// Discovered marks one that is or was in an EndpointSlice, and not in the config.
	Discovered bool
	Listing    Listing
	// DrainRequest describes the drain request in force. It is empty if there is none.
	DrainRequest string
	// Connections counts its open connections.
	Connections int
	// LastPacket is when a packet to or from it was last seen. Where replies bypass
	// lbd, a half-closed connection shows here and not in Connections.
	LastPacket time.Time
	// LastPayload is when it was last seen to send payload through lbd.
	LastPayload time.Time
	// Paths holds each way in which it gets connections. It may be empty if none has a source.
	Paths []Path
	// LastUnanswered is when it last left a client's SYN unanswered.
	LastUnanswered time.Time
	// UDP says that it has UDP clients, and LastRefusal when it last sent one an ICMP error.
	UDP         bool
	LastRefusal time.Time
	// Adopt, unless nil, is its first state if the pool does not know it yet.
	Adopt *Record
}

// Outcome is the result of a probe.
type Outcome int

const (
	// Pending means that the probe has heard from the backend and goes on.
	Pending Outcome = iota
	// Passed means that the backend is healthy.
	Passed
	// Failed means that the backend said that it is not healthy.
	Failed
	// ShuttingDown is Failed, from a backend that says that it is stopping.
	ShuttingDown
	// Broken means that the backend answered, but with no verdict: a reset, a bad
	// handshake, or a stall after the first bytes.
	Broken
	// Refused means that nothing listens.
	Refused
	// Silent means that nothing came back, or that the host is unreachable.
	Silent
	// Unsent means that this node lacked the means to probe, such as a descriptor or CPU time.
	// It says nothing of the backend.
	Unsent
)

// Probe is a report from one probe: at most one that is [Pending], and then
// its verdict.
type Probe struct {
	Address netip.AddrPort
	// Source is the NAT source that it left from, or zero for the node's own address.
	Source netip.Addr
	// Datagram marks an empty UDP datagram to the backend, whose verdict sets or clears [Record.Refusing].
	Datagram bool
	Outcome  Outcome
	// Detail says in words why a probe did not pass.
	Detail string
	// Started orders the probes, which overlap and may end in any order.
	Started time.Time
	// Heard is when its latest byte or reset arrived; zero if none has.
	Heard time.Time
	// Reached means that the backend's own host accepted or refused the connection.
	Reached bool
}
