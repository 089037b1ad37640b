package pool

import (
	"net/netip"
	"time"
)

// State says whether a backend gets new work, and keeps its connections.
type State string

const (
	// Ready means that the backend takes new work, unless it is a backup on standby.
	Ready State = "ready"
	// Draining means that the backend takes no new work, unless the pool fails open, and keeps its connections until the drain timeout.
	Draining State = "draining"
	// Down means that the backend takes no new work, and that its connections are reset.
	Down State = "down"
)

// LeaseState is the state of a backend's heartbeat Lease. It is empty if the backend has no such Lease.
type LeaseState string

const (
	// LeaseFresh means that the Lease is being renewed.
	LeaseFresh LeaseState = "fresh"
	// LeaseStale means that the Lease has gone unrenewed for too long, or was deleted.
	LeaseStale LeaseState = "stale"
)

// LeaseCount counts a pool's current members by their [LeaseState].
type LeaseCount struct{ Fresh, Stale int }

// WeightScale is the [Backend.EffectiveWeight] of one unit of configured
// weight. It leaves room for slow start to ramp a backend of weight 1.
const WeightScale = 100

// Snapshot is the result of one call of [Decide]: the state of each backend of a pool. It never changes once it is
// made. The zero value is the state before the first call.
type Snapshot struct {
	// Backends holds the state of each member, in the order of [Signals.Members].
	Backends []Backend
	// FailOpen is true while no backend is ready, and some take new work anyway.
	FailOpen bool
	// OnBackup is true while backups take new work.
	OnBackup bool
	// Optional is a copy of [Signals.Optional]: it is true if other pools can take all of this pool's work.
	Optional bool
	Leases   LeaseCount

	at      time.Time // when the snapshot was made
	resumed time.Time // when lbd last resumed after its process was stalled
	due     time.Time // when the snapshot may next change without a new signal; zero for never
	policy  Policy

	heartbeats []heartbeat
	listed     bool // whether the Leases have ever been listed
}

// Due reports whether [Decide] may give a different result now although no signal has changed. A
// pool without probes or Leases need not be decided again until Due is true or a signal changes.
func (s Snapshot) Due(now time.Time) bool { return !s.due.IsZero() && !now.Before(s.due) }

// Probed reports whether every current member has the result of its first probe. It is true of a pool without probes.
func (s Snapshot) Probed() bool {
	for i := range s.Backends {
		if b := &s.Backends[i]; s.policy.Interval > 0 && !b.Removed && (b.health.latest.IsZero() || b.awaitsSource(s.at)) {
			return false
		}
	}
	return true
}

// Backend is the state that [Decide] has given one member of the pool. Its fields from Name to Removed are copied from the [Member].
type Backend struct {
	Name    string
	Alias   string
	Address netip.AddrPort
	Weight  uint32
	Backup  bool
	Host    string
	Removed bool
	// Standby means that the backend is a ready backup which takes no new work, because no backup is needed.
	Standby bool
	// DrainRequested means that a drain request is in force.
	DrainRequested bool
	// Leaving means that the backend drains because it is going away: for a shutdown, a refused probe, a removal or a drain request.
	Leaving bool

	Record
	// Reason says in words why the backend is in its state.
	Reason string
	// EffectiveWeight is the backend's weight for new work, in units of 1/[WeightScale].
	EffectiveWeight uint32
	// Expired means that the drain timeout has passed, so the backend's connections are to be reset. A backend that
	// drains only because of failed probes does not expire once it has started to pass them again.
	Expired bool
	// ResetAt is the earliest time at which Expired can be set. It is zero unless the drain timeout is running.
	ResetAt time.Time
	// Finished marks a removed member that has no connections left to keep,
	// and can be left out from now on.
	Finished bool
	// Sources holds the NAT source addresses to probe the backend from, besides the node's own address.
	Sources []netip.Addr
	// BlockedSources holds the addresses of this node from which probes fail, while probes from
	// another of its addresses do better: they connect, or they pass.
	BlockedSources []BlockedSource

	// probeSources holds the results for each address that probes are sent from, and is empty unless there are
	// Sources. If it is not empty, the field health holds the results of the address whose probes do best.
	probeSources []probeSource
	udp          udpHealth
	// partial means that the backend drains because of a fault that affects only some of its clients: its
	// probes fail from one source address, or it refuses UDP datagrams. The drain timeout does not run then.
	partial bool
	// unusable means that new connections to the backend fail on every [Path].
	unusable bool

	listing Listing
	// verdict holds the evidence for the state in [Record.Lease].
	verdict leaseVerdict
	health  health
	quiet   time.Time // when the backend's DownAfter timer last restarted
	// ignoredSince is when a probe first timed out, after the last answer, on a connection that the backend's host had accepted.
	ignoredSince time.Time
	busy         time.Time // the later of when the backend was removed and when it last had traffic; removalGrace runs from then
}

// Record is the part of a backend's state that survives a restart of lbd. It changes with the state, and not with each probe.
type Record struct {
	State State
	// Since is when the backend entered State.
	Since time.Time
	// FailOpen means that the backend takes new work although it is draining.
	FailOpen bool
	// Proven means that the backend has passed a probe at some time, or was once ready without probes.
	Proven bool
	// Drain measures how long the backend has been draining, for the drain timeout. It pauses during fail-open.
	Drain Stopwatch
	Lease LeaseState
	// LeaseOnly means that a stale Lease is the only reason why the backend is not ready.
	LeaseOnly bool
	// Discovered means that the backend comes from an EndpointSlice, and not from the config.
	Discovered bool
	// PeerOnly means that the backend is not in this node's pool, and is known only from the flows that a peer has replicated.
	PeerOnly bool
	// Refusing means that the backend has refused a UDP datagram, and has not been seen to listen since.
	Refusing bool
}

// Stopwatch measures time, and can be paused. The zero value is paused at zero.
type Stopwatch struct {
	// Accumulated is the time that had elapsed when the stopwatch was last paused.
	Accumulated time.Duration
	// Started is when the stopwatch was last started. It is zero while the stopwatch is paused.
	Started time.Time
}

func (w Stopwatch) elapsed(now time.Time) time.Duration {
	if w.Started.IsZero() {
		return w.Accumulated
	}
	return w.Accumulated + now.Sub(w.Started)
}

func (w Stopwatch) running(now time.Time) Stopwatch {
	if w.Started.IsZero() {
		w.Started = now
	}
	return w
}

func (w Stopwatch) stopped(now time.Time) Stopwatch {
	return Stopwatch{Accumulated: w.elapsed(now)}
}
