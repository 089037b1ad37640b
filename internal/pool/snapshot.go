package pool

import (
	"net/netip"
	"time"
)

// State says whether a backend gets new work, and keeps its connections.
type State string

const (
	// Ready takes new work.
	Ready State = "ready"
	// Draining takes none, unless the pool fails open, and keeps its
	// connections until the drain clock runs out.
	Draining State = "draining"
	// Down takes none, and its connections are reset.
	Down State = "down"
)

// LeaseState is what a backend's heartbeat says of it. It is empty if it has no Lease that counts.
type LeaseState string

const (
	// LeaseFresh is being renewed.
	LeaseFresh LeaseState = "fresh"
	// LeaseStale has gone unrenewed for too long, or was deleted.
	LeaseStale LeaseState = "stale"
)

// LeaseCount counts a pool's current members by their [LeaseState].
type LeaseCount struct{ Fresh, Stale int }

// WeightScale is the [Backend.EffectiveWeight] of one unit of configured
// weight. It leaves room for slow start to ramp a backend of weight 1.
const WeightScale = 100

// Snapshot is one decision on a pool. Nothing changes it once it is made. The zero value
// stands for a pool that has never been decided.
type Snapshot struct {
	// Backends is in the order of [Signals.Members].
	Backends []Backend
	// FailOpen is true while none is ready and some take new work regardless.
	FailOpen bool
	// Optional is [Signals.Optional].
	Optional bool
	Leases   LeaseCount

	at      time.Time // when it was made
	resumed time.Time // when lbd last came out of a pause
	due     time.Time // when time alone may next change it; zero for never
	policy  Policy

	heartbeats []heartbeat
	listed     bool // whether the Leases have ever been listed
}

// Due reports whether a decision now may differ although no signal has changed. A
// pool without probes or Leases needs none until then.
func (s Snapshot) Due(now time.Time) bool { return !s.due.IsZero() && !now.Before(s.due) }

// Probed reports whether every current member has had its first verdict.
func (s Snapshot) Probed() bool {
	for i := range s.Backends {
		if b := &s.Backends[i]; s.policy.Interval > 0 && !b.Removed && (b.health.latest.IsZero() || b.awaitsSource(s.at)) {
			return false
		}
	}
	return true
}

// Backend is the decision on one member.
type Backend struct {
	Name    string
	Alias   string
	Address netip.AddrPort
	Weight  uint32
	Removed bool
	// DrainRequested means that a drain request is in force.
	DrainRequested bool
	// Leaving means that it drains because it is going away: for a shutdown, a
	// refused probe, a removal or a drain request.
	Leaving bool

	Record
	// Reason says in words why it is in its state.
	Reason string
	// EffectiveWeight is its share of new work, in units of 1/[WeightScale].
	EffectiveWeight uint32
	// Expired means that its drain timeout has passed, so its connections are to be reset.
	// A backend that drains only for failed probes does not expire once it passes them again.
	Expired bool
	// ResetAt is the earliest that it will expire; zero unless the drain clock runs.
	ResetAt time.Time
	// Finished marks a removed member that has no connections left to keep,
	// and can be left out from now on.
	Finished bool
	// Sources holds the NAT sources to probe it from, besides the node's own address.
	Sources []netip.Addr
	// BlockedSources holds those of this node's addresses whose probes fail while others do better.
	BlockedSources []BlockedSource

	// probeSources is empty unless there are Sources. health is then that of the best one.
	probeSources []probeSource
	datagrams    datagrams
	// partial means that it drains for a fault that only some of its clients meet.
	partial bool
	// unusable means that new connections fail on all of its paths.
	unusable bool

	listing Listing
	verdict leaseVerdict
	health  health
	quiet   time.Time // when its silence clock last started
	busy    time.Time // when it last had connections to keep, or was current
}

// Record is the part of a decision that outlives the process. It changes with
// the state, and not with each probe.
type Record struct {
	State State
	// Since is when it entered State.
	Since time.Time
	// FailOpen means that it takes new work although it is draining.
	FailOpen bool
	// Proven means that it has passed a probe at some time.
	Proven bool
	Drain  Stopwatch
	Lease  LeaseState
	// LeaseOnly means that it would be ready but for a stale Lease.
	LeaseOnly bool
	// Discovered means that it comes from an EndpointSlice, not from the config.
	Discovered bool
	// PeerOnly means that it is a removed member which only a peer's flows name.
	PeerOnly bool
	// Refusing means that it has refused a UDP datagram, and has not been seen to listen since.
	Refusing bool
}

// Stopwatch measures time, and can be paused. The zero value is paused at zero.
type Stopwatch struct {
	// Banked is the time that it had measured when it was last paused.
	Banked time.Duration
	// Started is zero while it is paused.
	Started time.Time
}

func (w Stopwatch) elapsed(now time.Time) time.Duration {
	if w.Started.IsZero() {
		return w.Banked
	}
	return w.Banked + now.Sub(w.Started)
}

func (w Stopwatch) running(now time.Time) Stopwatch {
	if w.Started.IsZero() {
		w.Started = now
	}
	return w
}

func (w Stopwatch) stopped(now time.Time) Stopwatch {
	return Stopwatch{Banked: w.elapsed(now)}
}
