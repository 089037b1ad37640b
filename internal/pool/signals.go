package pool

import (
	"net/netip"
	"time"
)

// Signals is all that is known of a pool at one moment.
type Signals struct {
	Policy Policy
	// Members holds each address once. One that is left out is forgotten.
	Members []Member
	// Counted is when the members' traffic was last read; zero if it never was.
	Counted time.Time
	// Probes holds the reports since the last decision, in order of arrival.
	Probes []Probe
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
}

// Member is what the config and the data path say of a backend.
type Member struct {
	Name    string
	Address netip.AddrPort
	Weight  uint32
	// Removed marks a member that has left the config.
	Removed bool
	// Connections is how many it has open.
	Connections int
	// LastPacket is when a packet to or from it was last seen. Where replies bypass
	// lbd, a half-closed connection shows here and not in Connections.
	LastPacket time.Time
	// LastPayload is when it was last seen to send payload through lbd.
	LastPayload time.Time
	// Adopt, unless nil, is where it starts if the pool does not know it yet.
	Adopt *Record
}

// Outcome is the result of a probe.
type Outcome int

const (
	// Pending means that the probe has heard from the backend and goes on.
	Pending Outcome = iota
	// Passed means that the backend is healthy.
	Passed
	// Failed means that the backend said that it is not.
	Failed
	// ShuttingDown is Failed, from a backend that says that it is stopping.
	ShuttingDown
	// Broken means that the backend answered but said neither: a reset, a bad
	// handshake, or a stall after the first bytes.
	Broken
	// Refused means that nothing listens.
	Refused
	// Silent means that nothing came back, or that the host is unreachable.
	Silent
)

// Probe is a report from one probe: at most one that is [Pending], and then
// its verdict.
type Probe struct {
	Address netip.AddrPort
	Outcome Outcome
	// Detail says in words why a probe did not pass.
	Detail string
	// Started orders the probes, which overlap and may end in any order.
	Started time.Time
	// Heard is when its latest byte or reset arrived; zero if none has.
	Heard time.Time
}
