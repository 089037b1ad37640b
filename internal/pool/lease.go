package pool

import (
	"fmt"
	"slices"
	"time"
)

// heartbeat is what lbd has seen of one Lease. Its times are lbd's own.
type heartbeat struct {
	Lease
	// limit is how long it may go unrenewed.
	limit time.Duration
	// seen is when it was last renewed, or else first listed.
	seen    time.Time
	renewed bool
	deleted time.Time
	// period is the time between its last two renewals; zero until there are two.
	period time.Duration
	// From steady to vouched it missed no renewal, which shows that the API took
	// them and that lbd heard of them.
	steady, vouched time.Time
}

// renew takes in a renewal. One that comes late may mark the end of an outage.
func (h *heartbeat) renew(now time.Time) {
	gap, missed := now.Sub(h.seen), h.limit
	if h.period > 0 {
		missed = min(missed, max(h.period*3/2, h.limit/2))
	}
	// It vouches for no more than the time until it was due.
	h.vouched = h.seen.Add(min(gap, h.period))
	if gap >= missed {
		h.steady = now
	}
	if h.renewed {
		h.period = gap
	}
	h.seen, h.renewed = now, true
}

// expires is when its last renewal stops showing that Leases are being renewed.
func (h *heartbeat) expires() time.Time {
	if !h.renewed {
		return time.Time{}
	}
	return h.seen.Add(h.limit)
}

func (l Lease) owners() []string { return []string{l.Hostname, l.Holder, l.Name} }

// BelongsTo reports whether the Lease is a member's heartbeat.
func (l Lease) BelongsTo(m Member) bool {
	return slices.ContainsFunc(l.owners(), func(owner string) bool { return owner != "" && (owner == m.Name || owner == m.Alias) })
}

// followLeases times the members' Leases, and gives each backend its verdict.
func (s *Snapshot) followLeases(prev Snapshot, in Signals, now time.Time) {
	if in.Policy.StaleAfter == 0 || !prev.at.IsZero() && in.Policy.LeaseSource != prev.policy.LeaseSource {
		prev.heartbeats, prev.listed = nil, false
		for i := range s.Backends {
			s.Backends[i].Lease = ""
		}
	}
	s.heartbeats, s.listed = prev.heartbeats, prev.listed
	if in.Listed && in.Policy.StaleAfter > 0 {
		s.heartbeats, s.listed = nextHeartbeats(prev, in, now), true
	}
	owned := map[string][]*heartbeat{}
	for i := range s.heartbeats {
		for _, owner := range s.heartbeats[i].owners() {
			owned[owner] = append(owned[owner], &s.heartbeats[i])
		}
	}
	delete(owned, "")
	for i, m := range in.Members {
		b := &s.Backends[i]
		s.judgeLease(b, slices.Concat(owned[m.Name], owned[m.Alias]), now)
		switch {
		case b.Removed:
		case b.Lease == LeaseFresh:
			s.Leases.Fresh++
		case b.Lease == LeaseStale:
			s.Leases.Stale++
		}
	}
}

// nextHeartbeats holds the Leases that belong to a member. A deleted one is kept
// for as long as it is all that some member has.
func nextHeartbeats(prev Snapshot, in Signals, now time.Time) []heartbeat {
	hasLease := map[string]bool{} // by each member's names
	for _, m := range in.Members {
		hasLease[m.Name], hasLease[m.Alias] = false, false
	}
	delete(hasLease, "")
	known := make(map[string]heartbeat, len(prev.heartbeats))
	for _, h := range prev.heartbeats {
		known[h.Name] = h
	}

	var next []heartbeat
	for _, lease := range in.Leases {
		h, ok := known[lease.Name]
		delete(known, lease.Name)
		owned := false
		for _, owner := range lease.owners() {
			if _, member := hasLease[owner]; member {
				hasLease[owner], owned = true, true
			}
		}
		switch {
		case !owned:
			continue
		case !ok || !h.deleted.IsZero():
			// The first list says nothing of when they were written.
			h = heartbeat{seen: now, steady: now, renewed: prev.listed}
		case !lease.RenewTime.Equal(h.RenewTime):
			h.renew(now)
		}
		h.Lease, h.limit = lease, in.Policy.StaleAfter
		if lease.Duration > 0 {
			h.limit = min(h.limit, lease.Duration)
		}
		next = append(next, h)
	}

	bereft := func(name string) bool { has, member := hasLease[name]; return member && !has }
	for _, h := range prev.heartbeats {
		if _, gone := known[h.Name]; gone && slices.ContainsFunc(h.owners(), bereft) {
			if h.deleted.IsZero() {
				h.deleted = now
			}
			next = append(next, h)
		}
	}
	return next
}

// leaseVerdict is what lies behind a backend's [LeaseState].
type leaseVerdict struct {
	detail string
	// renewed is the latest renewal that the verdict has taken into account.
	renewed time.Time
	// since is when it was found stale.
	since time.Time
	// adopted marks a verdict of an earlier process, whose Lease may be gone.
	adopted bool
}

// judgeLease sets b.Lease from the backend's own Leases, of which the freshest counts.
func (s *Snapshot) judgeLease(b *Backend, own []*heartbeat, now time.Time) {
	v := &b.verdict
	live := slices.DeleteFunc(slices.Clone(own), func(h *heartbeat) bool { return !h.deleted.IsZero() })
	for _, h := range live {
		if h.renewed && h.seen.After(v.renewed) {
			b.Lease, v.renewed = LeaseFresh, h.seen
		}
	}
	overdue := func(h *heartbeat) bool { return s.overdue(h, own, now) }
	// A deletion needs no witness: the API was there to report it.
	missed := func(h *heartbeat) bool { return h.deleted.Equal(now) || overdue(h) }

	switch {
	case b.Lease == LeaseStale && (len(own) > 0 || v.adopted) && s.upheld(v.since, own, now):
	case len(live) > 0 && !slices.ContainsFunc(live, func(h *heartbeat) bool { return !overdue(h) }):
		b.Lease, *v = LeaseStale, leaseVerdict{detail: fmt.Sprintf("stale Lease (not renewed within %v)", live[0].limit), renewed: now, since: now}
	case len(live) > 0:
		b.Lease = LeaseFresh
	case slices.ContainsFunc(own, missed):
		b.Lease, *v = LeaseStale, leaseVerdict{detail: "stale Lease (deleted)", renewed: now, since: now}
	default:
		b.Lease = ""
	}
}

// overdue reports whether h went unrenewed through a whole limit in which another
// backend's Lease was renewed steadily. No outage fits in such a span, and the
// witness must close it, or an outage could have begun just before h was due.
func (s *Snapshot) overdue(h *heartbeat, own []*heartbeat, now time.Time) bool {
	from := Later(h.seen, s.resumed)
	return now.Sub(from) >= h.limit && s.witnessed(own, func(w *heartbeat) bool {
		return w.vouched.Sub(Later(from, w.steady)) >= h.limit && !now.After(w.expires())
	})
}

// upheld reports whether a verdict of stale still stands. It lapses when the
// others stop too, but lbd first needs the time to see whether they have.
func (s *Snapshot) upheld(since time.Time, own []*heartbeat, now time.Time) bool {
	return now.Sub(Later(since, s.resumed)) <= s.policy.StaleAfter ||
		s.witnessed(own, func(w *heartbeat) bool { return !now.After(w.expires()) })
}

// witnessed reports whether a Lease that is not among own meets a condition.
func (s *Snapshot) witnessed(own []*heartbeat, meets func(*heartbeat) bool) bool {
	for i := range s.heartbeats {
		if w := &s.heartbeats[i]; meets(w) && !slices.Contains(own, w) {
			return true
		}
	}
	return false
}
