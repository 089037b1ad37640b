// Package pool decides which backends get work.
//
// [Decide] is a pure function: the [Signals] (members, probe reports, Leases and drain
// requests) and the time go in, and states, reasons, weights and resets come out. It reads
// no clock and does no I/O, and all that it remembers is in the [Snapshot] that it returns.
package pool

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

const (
	// Tick is the longest that a caller should leave between decisions, since
	// time alone changes states.
	Tick = 200 * time.Millisecond
	// pause is the gap between two decisions above which lbd assumes that its own process was stalled or stopped.
	pause = 5 * Tick
	// removalGrace is how long a removed member is kept after its last connection, since counters lag and handshakes may be under way.
	removalGrace = 2 * time.Second
	// slowStartFloor is the fraction of its weight at which a backend begins slow start, in units of 1/WeightScale.
	// Without it, backends that start a moment apart would get very unequal shares.
	slowStartFloor = WeightScale / 10
)

// Decide returns the snapshot that follows prev. It changes neither argument. Call it when
// anything in the [Signals] changes, and at least every [Tick] while [Snapshot.Due] is true.
func Decide(prev Snapshot, in Signals, now time.Time) Snapshot {
	next := Snapshot{Backends: carryOver(prev, in.Members, now), Optional: in.Optional, at: now, resumed: prev.resumed, policy: in.Policy}
	if !prev.at.IsZero() && now.Sub(prev.at) > pause {
		next.resumed = now
	}
	next.restartSilence(prev, now)
	next.observe(in, now)
	next.followLeases(prev, in, now)

	latestAnswers := findLatestAnswers(next.Backends)
	for i, m := range in.Members {
		next.Backends[i].judge(in.Policy, m, latestAnswers.other(m.Address), next.resumed, now)
	}
	next.holdBackups(prev.OnBackup, now)
	next.failOpen()
	for i, m := range in.Members {
		b := &next.Backends[i]
		b.runDrainClock(in.Policy.DrainTimeout, m.DrainDeadline, next.resumed, now)
		b.Leaving = b.leaving()
		b.weigh(in.Policy.SlowStart, now)
		b.retire(m, in.Counted, next.resumed, now)
		next.OnBackup = next.OnBackup || b.Backup && b.EffectiveWeight > 0
	}
	next.due = next.nextDue(now)
	return next
}

// nextDue returns when the snapshot may next change without any new signal, or zero if it never will.
func (s *Snapshot) nextDue(now time.Time) (due time.Time) {
	if s.policy.Interval > 0 || s.policy.StaleAfter > 0 {
		return now
	}
	for i := range s.Backends {
		switch b := &s.Backends[i]; {
		case b.Removed, b.State == Ready && !b.Standby && b.EffectiveWeight < b.Weight*WeightScale:
			return now
		case !b.ResetAt.IsZero() && (due.IsZero() || b.ResetAt.Before(due)):
			due = b.ResetAt
		}
	}
	return due
}

// carryOver returns a backend for each member, starting from the one in prev with the same address.
func carryOver(prev Snapshot, members []Member, now time.Time) []Backend {
	known := finder{backends: prev.Backends}
	backends := make([]Backend, len(members))
	for i, m := range members {
		b := &backends[i]
		if old := known.find(m.Address); old != nil {
			*b = *old
		} else {
			*b = newBackend(m.Adopt, now)
		}
		b.Name, b.Alias, b.Address, b.Weight, b.Removed = m.Name, m.Alias, m.Address, m.Weight, m.Removed
		b.Backup, b.Host = m.Backup, m.Host
		b.Discovered, b.listing, b.DrainRequested = m.Discovered, m.Listing, m.DrainRequest != ""
		b.PeerOnly = b.PeerOnly && m.Removed
		b.followSources(m.Paths, now)
		b.followRefusals(m, now)
	}
	return backends
}

// finder finds backends by address. It builds an index only for a large pool.
type finder struct {
	backends []Backend
	index    map[netip.AddrPort]*Backend
}

// find returns the backend with that address, or nil.
func (f *finder) find(address netip.AddrPort) *Backend {
	const small = 32
	if len(f.backends) <= small {
		for i := range f.backends {
			if f.backends[i].Address == address {
				return &f.backends[i]
			}
		}
		return nil
	}
	if f.index == nil {
		f.index = make(map[netip.AddrPort]*Backend, len(f.backends))
		for i := range f.backends {
			f.index[f.backends[i].Address] = &f.backends[i]
		}
	}
	return f.index[address]
}

// restartSilence restarts the DownAfter timer of each backend whose lack of answers proves nothing, because lbd
// was not running, was probing at another interval, or got no answer from the other backends either.
func (s *Snapshot) restartSilence(prev Snapshot, now time.Time) {
	all := s.resumed.Equal(now) || s.policy.Interval != prev.policy.Interval
	latestAnswers := findLatestAnswers(s.Backends)
	for i := range s.Backends {
		b := &s.Backends[i]
		if all || now.Sub(latestAnswers.other(b.Address)) > s.policy.totalSilence() {
			b.quiet = now
		}
	}
}

func (s *Snapshot) observe(in Signals, now time.Time) {
	known := finder{backends: s.Backends}
	for _, p := range in.Probes {
		switch b := known.find(p.Address); {
		case b == nil:
		case p.Datagram:
			b.observeDatagram(p, now)
		default:
			b.observe(p, s.policy.Rise, s.resumed)
			b.noteIgnored(p, now)
		}
	}
	for i, m := range in.Members {
		s.Backends[i].compareSources(s.policy, m, now)
	}
}

// judge sets the backend's state and reason. If there are several causes for not being ready, the
// most serious gives the reason. witness is when another backend of the pool last answered a probe.
func (b *Backend) judge(p Policy, m Member, witness, resumed, now time.Time) {
	if p.Interval == 0 {
		b.health = health{good: true, failOpenRank: accepting, detail: "not probed"}
	}
	state := Draining
	b.LeaseOnly, b.partial = false, false
	b.unusable = len(b.BlockedSources) > 0 && !slices.ContainsFunc(m.Paths, b.Admits)
	switch unproven := b.unproven(m.Paths); {
	case p.Interval > 0 && (b.silent(p, m.LastPayload, witness, now) || b.frozen(p, m.LastPayload, resumed, now)):
		state, b.Reason = Down, fmt.Sprintf("no answer to any probe for %v", p.DownAfter)
		const detail = "back from silence, awaiting a probe"
		b.health.fail(Silent, detail)
		for i := range b.probeSources {
			b.probeSources[i].fail(Silent, detail)
		}
	case b.PeerOnly:
		b.Reason = "known only from a peer's flows"
	case m.PoolRemoved && (b.Discovered || b.Host != ""):
		b.Reason = "no route or service uses its pool any more"
	case b.Removed && b.Host != "":
		b.Reason = "no longer an address of " + b.Host
	case b.Removed && b.Discovered:
		b.Reason = "removed from the EndpointSlice"
	case b.Removed:
		b.Reason = "removed from the config"
	case b.DrainRequested && !b.health.good:
		b.Reason = b.health.detail + "; " + m.DrainRequest
	case b.DrainRequested:
		b.Reason = m.DrainRequest
	case b.Weight == 0:
		b.Reason = "weight 0"
	case b.terminating():
		b.Reason = "terminating, says its EndpointSlice"
	case b.listing == ListedUnready:
		b.Reason = "not ready, says its EndpointSlice"
	case !b.health.good:
		b.Reason = b.healthDetail()
	case unproven != nil:
		b.Reason, b.partial = b.explain(unproven), true
	case b.Refusing:
		b.Reason, b.partial = b.udp.reason(), true
	case b.Lease == LeaseStale:
		b.Reason, b.LeaseOnly = b.verdict.detail, true
	default:
		state, b.Reason = Ready, b.healthDetail()
	}
	if state != b.State {
		b.Proven = b.Proven || b.State == Ready
		b.State, b.Since = state, now
	}
}

// failOpen gives new work to the backends with the highest [failOpenRank], if no backend is ready and
// the pool is not [Signals.Optional]. Among backends of that rank, it prefers primaries to backups.
func (s *Snapshot) failOpen() {
	best, ready := doubtful, s.Optional
	for i := range s.Backends {
		b := &s.Backends[i]
		ready = ready || b.State == Ready && !b.Standby
		if b.canFailOpen() {
			best = max(best, b.failOpenRank())
		}
	}
	isBest := func(b *Backend) bool { return !ready && b.canFailOpen() && b.failOpenRank() == best }
	hasPrimary := !ready && slices.ContainsFunc(s.Backends, func(b Backend) bool { return !b.Backup && isBest(&b) })
	for i := range s.Backends {
		b := &s.Backends[i]
		b.FailOpen = isBest(b) && (!b.Backup || !hasPrimary)
		s.FailOpen = s.FailOpen || b.FailOpen
	}
}

func (b *Backend) failOpenRank() failOpenRank {
	switch {
	case b.LeaseOnly:
		return passing
	case b.unusable:
		return closed
	case b.Refusing:
		// The backend stays eligible for fail-open, since its clients' datagrams are the quickest way to find that it listens again.
		return min(b.health.failOpenRank, doubtful)
	}
	return b.health.failOpenRank
}

// canFailOpen reports whether fail-open may use the backend, leaving its probe results aside. failOpenRank accounts for those results.
func (b *Backend) canFailOpen() bool {
	unfit := b.listing == ListedUnready || b.listing == ListedTerminating
	return b.State == Draining && !b.Removed && b.Weight > 0 && !b.DrainRequested && !unfit
}

func (b *Backend) terminating() bool {
	return b.listing == ListedServing || b.listing == ListedTerminating
}

// leaving reports whether the backend drains because it is going away. A failed probe or a stale Lease does not
// count, since either can affect all backends at once and then clear up.
func (b *Backend) leaving() bool {
	return b.State == Draining && !b.FailOpen && (b.Removed || b.DrainRequested || b.terminating() || b.health.goingAway)
}

// runDrainClock sets Expired and ResetAt. A drain request's deadline, unless it is zero, takes the place of the timeout.
func (b *Backend) runDrainClock(timeout time.Duration, deadline, resumed, now time.Time) {
	// A backend that drains only for failed probes is reset only if its latest probe failed, and
	// started after the last stall of lbd's process. An older failure may be out of date.
	due := b.Expired || !b.canFailOpen() || b.terminating() || b.health.failingSince(resumed)
	b.Expired, b.ResetAt = false, time.Time{}
	spent := b.Drain.elapsed(now) >= timeout
	switch {
	case b.State != Draining, b.LeaseOnly, b.partial:
		b.Drain = Stopwatch{}
	case b.FailOpen && spent:
		// The drain timeout has already reset the earlier connections, so the clock restarts, and
		// the connections that fail-open adds get the full timeout.
		b.Drain = Stopwatch{}
	case b.FailOpen:
		b.Drain = b.Drain.stopped(now)
	case !deadline.IsZero():
		if b.Drain, b.Expired = b.Drain.running(now), !now.Before(deadline); !b.Expired {
			b.ResetAt = deadline
		}
	case spent && due:
		b.Expired = true
	default:
		b.Drain = b.Drain.running(now)
		b.ResetAt = b.Drain.Started.Add(timeout - b.Drain.Accumulated)
	}
}

func (b *Backend) weigh(slowStart time.Duration, now time.Time) {
	age := now.Sub(b.Since)
	switch {
	case b.Standby:
		b.EffectiveWeight = 0
	case b.State == Ready && slowStart > 0 && age < slowStart:
		b.EffectiveWeight = b.Weight * uint32(max(slowStartFloor, WeightScale*float64(age)/float64(slowStart)))
	case b.State == Ready || b.FailOpen:
		b.EffectiveWeight = b.Weight * WeightScale
	default:
		b.EffectiveWeight = 0
	}
}

// retire marks a removed member as finished once the counters have shown it idle for removalGrace.
// counted is when the counters were last read. Time in which lbd was not running does not count.
func (b *Backend) retire(m Member, counted, resumed, now time.Time) {
	switch {
	case !b.Removed:
		b.busy = now
	case b.State == Down || b.Expired:
		// The member's connections are being reset, so they do not keep it in the pool.
	case m.Connections > 0:
		b.busy = now
	default:
		b.busy = Later(b.busy, m.LastPacket)
	}
	b.Finished = counted.Sub(Later(b.busy, resumed)) >= removalGrace
}
