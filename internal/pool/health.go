package pool

import (
	"fmt"
	"time"
)

// prospect is how likely a backend that is not ready is to serve a new
// connection all the same. Fail-open uses the best on offer, from doubtful up.
type prospect int

const (
	leaving   prospect = iota // it said that it is shutting down
	closed                    // it refuses connections
	doubtful                  // it is silent, or has not been probed yet
	accepting                 // it answers, if not well
	passing                   // only a stale Lease holds it out
)

// health is what the probes have shown of one backend.
type health struct {
	good     bool
	passes   int // in a row, while not good
	prospect prospect
	going    bool      // it last said that it is shutting down, or refused a probe
	detail   string    // the latest verdict in words
	latest   time.Time // the start of the probe that gave it
	standIn  bool      // that probe went unsent, so any real verdict replaces it
	heard    time.Time // the latest answer to any probe
	unsent   time.Time // the latest probe that this node could not make
}

// newBackend returns the starting point of a member that the pool has not had.
func newBackend(adopt *Record, now time.Time) Backend {
	b := Backend{quiet: now, busy: now, verdict: leaseVerdict{renewed: now}, datagrams: datagrams{refused: now}}
	if adopt == nil {
		b.health = health{prospect: doubtful, detail: "awaiting its first probe"}
		return b
	}
	b.Record = *adopt
	b.verdict = leaseVerdict{detail: "stale Lease (carried over)", renewed: now, since: now, adopted: true}
	b.health = health{good: b.State == Ready || b.LeaseOnly, prospect: accepting, detail: "carried over, awaiting a probe"}
	if !b.health.good && !b.FailOpen {
		b.health.prospect = closed // it may be shutting down, for all we know
	}
	return b
}

// observe takes in one report.
func (b *Backend) observe(p Probe, rise int, resumed time.Time) {
	if len(b.probeSources) > 0 || p.Source.IsValid() {
		b.observeFrom(p, rise, resumed)
		return
	}
	if p.Outcome == Unsent {
		b.quiet = Later(b.quiet, p.Started)
	}
	if !b.Proven {
		rise = 1
	}
	if b.health.observe(p, rise, resumed) && p.Outcome == Passed {
		b.Proven = true
	}
}

// observe reports whether it took p as the latest verdict.
func (h *health) observe(p Probe, rise int, resumed time.Time) bool {
	h.heard = Later(h.heard, p.Heard)
	if p.Outcome == Unsent {
		h.unsent = Later(h.unsent, p.Started)
		// The last verdict stands. Without one, readiness would wait for good.
		if !h.latest.IsZero() || h.good {
			return false
		}
	}
	// A slow verdict describes an earlier moment than one already taken, and a
	// probe that spanned a pause has timed out through no fault of the backend.
	overtaken := p.Started.Before(h.latest) && !h.standIn
	interrupted := p.Started.Before(resumed) && (p.Outcome == Silent || p.Outcome == Broken)
	if p.Outcome == Pending || overtaken || interrupted {
		return false
	}
	h.latest, h.standIn = p.Started, p.Outcome == Unsent
	if p.Outcome == Passed {
		h.pass(rise)
	} else {
		h.fail(p.Outcome, p.Detail)
	}
	return true
}

func (h *health) pass(rise int) {
	h.prospect, h.going = accepting, false
	if !h.good {
		h.passes++
		h.good = h.passes >= rise
	}
	h.detail = "probes pass"
	if !h.good {
		h.detail = fmt.Sprintf("passed %d of %d probes", h.passes, rise)
	}
}

func (h *health) fail(outcome Outcome, detail string) {
	h.good, h.passes, h.detail = false, 0, detail
	switch outcome {
	case ShuttingDown:
		h.prospect, h.going = leaving, true
	case Refused:
		h.prospect, h.going = closed, true
	case Failed:
		h.prospect, h.going = accepting, false
	case Broken:
		if h.prospect != leaving { // it has not taken its word back
			h.prospect = accepting
		}
	default: // silence improves nobody's prospects
		h.prospect = min(h.prospect, doubtful)
	}
}

// failingSince reports whether the latest verdict is a failure, of a probe that
// started no earlier than t, and after any that went unsent.
func (h *health) failingSince(t time.Time) bool {
	return !h.good && h.passes == 0 && !h.latest.IsZero() && !h.latest.Before(t) && h.latest.After(h.unsent)
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
