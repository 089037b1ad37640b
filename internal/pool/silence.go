package pool

import (
	"net/netip"
	"time"
)

// latestAnswers records when the two backends that most recently answered a probe did so. From those
// two times, each backend can find when any other backend last answered. That matters because a
// silent backend is marked down only while others answer: if none does, this node may be at fault.
type latestAnswers struct {
	address netip.AddrPort // the backend that answered last
	// first is the time of the latest answer, and second that of the latest answer from a different backend.
	first, second time.Time
}

func findLatestAnswers(backends []Backend) latestAnswers {
	var w latestAnswers
	for i := range backends {
		b := &backends[i]
		if b.health.heard.After(w.first) {
			w = latestAnswers{address: b.Address, first: b.health.heard, second: w.first}
		} else {
			w.second = Later(w.second, b.health.heard)
		}
	}
	return w
}

// other returns the time of the latest answer from any backend except the one at address.
func (w latestAnswers) other(address netip.AddrPort) time.Time {
	if address == w.address {
		return w.second
	}
	return w.first
}

// missedProbe is the gap between two answers that means a probe was missed: one interval, plus half an interval for jitter.
func (p Policy) missedProbe() time.Duration {
	return p.Interval * 3 / 2
}

// totalSilence is how long the other backends must be silent too before a backend's DownAfter
// timer restarts. It is long enough that one lost packet does not delay a reset, and short
// enough that the timer restarts before it can run out when this node loses its own network.
func (p Policy) totalSilence() time.Duration {
	return max(p.missedProbe(), p.DownAfter/2)
}

// silent reports whether the backend has been silent for long enough to be down. payload is when it
// last sent data to a client, and witness is when another backend of the pool last answered a probe.
func (b *Backend) silent(p Policy, payload, witness, now time.Time) bool {
	alive := Later(b.health.heard, payload)
	if b.State == Down {
		return !alive.After(b.Since)
	}
	from := Later(alive, b.quiet)
	// Another backend must have answered at about the time of this backend's last unanswered probe, or later.
	return now.Sub(from) >= p.DownAfter && witness.Sub(from) >= max(p.DownAfter-p.Interval, p.missedProbe())
}

// noteIgnored starts the timer of [Backend.frozen].
func (b *Backend) noteIgnored(p Probe, now time.Time) {
	if heard := b.health.heard; p.Outcome == Silent && p.Reached && p.Started.After(heard) && !b.ignoredSince.After(heard) {
		b.ignoredSince = now
	}
}

// longestFreeze is how long clients wait for a pool whose backends are all frozen. It outlasts a pause for garbage collection
// or a live migration, and ends before the usual 60 s timeout of a proxy or a client.
const longestFreeze = 30 * time.Second

// frozen reports whether the backend is down although no other backend answers. Its host has accepted a probe's connection, so the
// fault is not this node's. That host also answers the clients' keep-alives, so nothing else would end their wait. The pool has
// no better backend for them, which is why this one gets longer than DownAfter to recover.
func (b *Backend) frozen(p Policy, payload, resumed, now time.Time) bool {
	from := Later(Later(b.ignoredSince, payload), Later(b.health.unsent, resumed))
	return b.Proven && b.ignoredSince.After(b.health.heard) && now.Sub(from) >= max(min(p.DrainTimeout, longestFreeze), p.DownAfter)
}
