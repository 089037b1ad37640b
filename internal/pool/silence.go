package pool

import (
	"net/netip"
	"time"
)

// witnesses knows, for any backend, when another backend of its pool last answered.
// A backend's silence counts only while others answer. Otherwise this node may be at fault.
type witnesses struct {
	address       netip.AddrPort // the backend that answered last
	first, second time.Time
}

func findWitnesses(backends []Backend) witnesses {
	var w witnesses
	for i := range backends {
		b := &backends[i]
		if b.health.heard.After(w.first) {
			w = witnesses{address: b.Address, first: b.health.heard, second: w.first}
		} else {
			w.second = Later(w.second, b.health.heard)
		}
	}
	return w
}

// other returns the latest answer from any backend but the one at address.
func (w witnesses) other(address netip.AddrPort) time.Time {
	if address == w.address {
		return w.second
	}
	return w.first
}

// missedProbe is the gap between two answers from which one counts as missed: an
// interval, and half of one for jitter.
func (p Policy) missedProbe() time.Duration {
	return p.Interval * 3 / 2
}

// totalSilence is how long the other backends must be silent too before a backend's silence
// clock restarts. It is long enough that one lost packet does not delay a reset, and short
// enough that an outage of this node's own cannot make a backend down.
func (p Policy) totalSilence() time.Duration {
	return max(p.missedProbe(), p.DownAfter/2)
}

// silent reports whether the backend is down, given when it last sent payload
// and when another backend last answered.
func (b *Backend) silent(p Policy, payload, witness, now time.Time) bool {
	alive := Later(b.health.heard, payload)
	if b.State == Down {
		return !alive.After(b.Since)
	}
	from := Later(alive, b.quiet)
	// Another backend must have answered as recently as this one's last unanswered probe.
	return now.Sub(from) >= p.DownAfter && witness.Sub(from) >= max(p.DownAfter-p.Interval, p.missedProbe())
}
