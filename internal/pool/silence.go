package pool

import (
	"net/netip"
	"time"
)

// witnesses knows, for any backend, when another of its pool last answered.
// Only then does its own silence say something about it, and not this node.
type witnesses struct {
	address       netip.AddrPort // of the latest to answer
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

// missedProbe is the gap between answers that shows that one did not come: an
// interval, and half of one for jitter.
func (p Policy) missedProbe() time.Duration {
	return p.Interval * 3 / 2
}

// totalSilence is how long the others must be silent too for a backend's
// clock to start again. One lost packet must not put off a reset, and a
// shorter gap cannot use up DownAfter.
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
	// The witness must have answered as late as the last probe of the span.
	return now.Sub(from) >= p.DownAfter && witness.Sub(from) >= max(p.DownAfter-p.Interval, p.missedProbe())
}
