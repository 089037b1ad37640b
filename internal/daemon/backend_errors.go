package daemon

import (
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// replyWait is how long a datagram may go without a reply. A backend is silent once that
// has happened twice in a row, since the last datagram of an exchange gets none.
const replyWait = time.Second

// backendErrors records the refusals and missing replies that one service's clients have
// had from one backend, as the counters show them.
type backendErrors struct {
	// refused and unanswered are when the counters of those names last grew.
	refused, unanswered time.Time
	// sent is when the clients first sent after the backend's latest reply, and sentAgain
	// when they first did so replyWait later.
	sent, sentAgain time.Time
}

func (e backendErrors) next(before, after l4.BackendStats, now time.Time) backendErrors {
	if after.Refused > before.Refused {
		e.refused = now
	}
	if after.Unanswered > before.Unanswered {
		e.unanswered = now
	}
	switch {
	case after.Replies > before.Replies:
		e.sent, e.sentAgain = time.Time{}, time.Time{}
	case after.Packets <= before.Packets:
	case e.sent.IsZero():
		e.sent = now
	case e.sentAgain.IsZero() && now.Sub(e.sent) >= replyWait:
		e.sentAgain = now
	}
	return e
}

func (e backendErrors) silent(now time.Time) bool {
	return !e.sentAgain.IsZero() && now.Sub(e.sentAgain) >= replyWait
}

// noteBackendErrors records in m the latest errors that the clients of any of the pool's
// services have had from it.
func (g *group) noteBackendErrors(m *pool.Member, seen traffic) {
	m.UDP, m.LastRefusal, m.LastUnanswered = false, time.Time{}, time.Time{}
	for i := range g.services {
		s := &g.services[i]
		errs := seen.backendErrors[target{s.Name, m.Address}]
		if errs.unanswered.After(m.LastUnanswered) {
			m.LastUnanswered = errs.unanswered
		}
		if s.Protocol == l4.UDP {
			m.UDP = true
			if errs.refused.After(m.LastRefusal) {
				m.LastRefusal = errs.refused
			}
		}
	}
}

// udpResets returns the backends whose UDP flows are to end before their connections would,
// so that each client's next datagram goes to another backend.
func (g *group) udpResets(seen traffic) map[target]l4.ResetReason {
	var resets map[target]l4.ResetReason
	for i := range g.services {
		s := &g.services[i]
		if s.Protocol != l4.UDP {
			continue
		}
		hasAlternative := g.snapshot.FailOpen || conditionOf(g.snapshot) == serving
		for j := range g.snapshot.Backends {
			b := &g.snapshot.Backends[j]
			if reason := g.udpReset(s, b, seen, hasAlternative); reason != "" {
				if resets == nil {
					resets = map[target]l4.ResetReason{}
				}
				resets[target{s.Name, b.Address}] = reason
			}
		}
	}
	return resets
}

// udpReset returns why a service's UDP flows to b are to end now, or "" if they are not.
// A health probe uses TCP, so its failure does not prove that the UDP port is dead. It
// ends the flows only if hasAlternative says that the pool can serve their clients anew.
func (g *group) udpReset(s *model.Service, b *pool.Backend, seen traffic, hasAlternative bool) l4.ResetReason {
	switch {
	case b.EffectiveWeight > 0:
	case b.Refusing, b.RefusesProbes() && hasAlternative:
		return l4.ResetRefused
	case !seen.silent(s, b.Address):
	case b.Removed:
		return l4.ResetRemoved
	case b.Blocks(g.path(s, b.Address)) && hasAlternative:
		return l4.ResetDown
	}
	return ""
}

// silent reports whether a service's clients send to a backend and get no replies. That is
// not known where replies bypass lbd.
func (t traffic) silent(s *model.Service, address netip.AddrPort) bool {
	return !repliesBypass(s) && t.backendErrors[target{s.Name, address}].silent(t.at)
}

func repliesBypass(s *model.Service) bool { return s.Forward == l4.DSR || s.Forward == l4.IPIP }
