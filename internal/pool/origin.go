package pool

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

const (
	// firstSourceVerdict is how long a new backend counts as unprobed for want of a verdict from
	// a source. It is short, since a firewall that drops the source must not delay the node's readiness.
	firstSourceVerdict = 500 * time.Millisecond
	// clientEvidence is how long a client's unanswered SYN confirms a barrier.
	clientEvidence = 30 * time.Second
)

// Path is the way from one user of a pool, such as a service or the L7 tier, to a member.
type Path struct {
	// Sources holds the NAT sources that its connections leave from, as far as this node
	// can probe from them. With none, the node's own address stands for the path.
	Sources []netip.Addr
	// Indirect means that the probes go to another port or protocol than the connections
	// do, which a firewall may treat differently.
	Indirect bool
}

func (p Path) uses(source netip.Addr) bool {
	return slices.Contains(p.Sources, source) || len(p.Sources) == 0 && !source.IsValid()
}

// Barrier is an address whose probes fail while those from another address do better.
type Barrier struct {
	// Source is zero for the node's own address.
	Source netip.Addr
	// Closed means that its probes get no connection at all.
	Closed bool
	// Confirmed means that clients have lately got none either.
	Confirmed bool
	// Expired means that it has been closed for the drain timeout.
	Expired bool
}

// Obstructs reports whether a path's probes get no connection.
func (b *Backend) Obstructs(p Path) bool {
	return slices.ContainsFunc(b.Barriers, func(x Barrier) bool { return x.Closed && p.uses(x.Source) })
}

// Admits is false if a new connection on the path would hang or be refused. The backend
// then has no weight there, even while its pool fails open.
func (b *Backend) Admits(p Path) bool {
	return !slices.ContainsFunc(b.Barriers, func(x Barrier) bool { return x.Closed && p.uses(x.Source) && (!p.Indirect || x.Confirmed) })
}

// ExpiredOn is [Backend.Expired] for the connections of one path.
func (b *Backend) ExpiredOn(p Path) bool {
	return b.Expired || !p.Indirect && slices.ContainsFunc(b.Barriers, func(x Barrier) bool { return x.Expired && p.uses(x.Source) })
}

// grade ranks verdicts by how far the probe got.
type grade int

const (
	ungraded grade = iota
	unconnected
	answered
	passed
)

func gradeOf(o Outcome) grade {
	switch o {
	case Passed:
		return passed
	case Silent, Refused:
		return unconnected
	default:
		return answered
	}
}

// origin is what the probes from one address have shown of a backend.
type origin struct {
	// source is zero for the node's own address.
	source netip.Addr
	health
	// fresh is set until it passes, if the backend had never passed when it was added.
	fresh bool
	added time.Time
	// unable is set while this node cannot probe from it.
	unable bool
	// grade is that of its latest verdict. since is when the verdicts began to have that
	// grade, and connectedSince when they began to be answered or passed.
	grade                 grade
	since, connectedSince time.Time
	// barred is set from when another origin does better until this one is good.
	barred bool
}

func (o *origin) String() string { return DescribeOrigin(o.source) }

// DescribeOrigin names a source, or the node's own address for the zero value.
func DescribeOrigin(source netip.Addr) string {
	if source.IsValid() {
		return "source " + source.String()
	}
	return "the node's own address"
}

// followSources gives the backend an origin for each source of paths, after one for the
// node's own address. A new one starts from what that one has shown, so that an address
// which comes or goes changes no state by itself.
func (b *Backend) followSources(paths []Path, now time.Time) {
	b.Sources = nil
	for _, p := range paths {
		for _, source := range p.Sources {
			if !slices.Contains(b.Sources, source) {
				b.Sources = append(b.Sources, source)
			}
		}
	}
	known := b.origins
	if len(known) == 0 && len(b.Sources) == 0 {
		return
	}
	own := origin{health: b.health, fresh: !b.Proven}
	if len(known) > 0 {
		own = known[0]
		own.heard = b.health.heard
	}
	if len(b.Sources) == 0 {
		b.health, b.origins = own.health, nil
		return
	}
	b.origins = append(make([]origin, 0, 1+len(b.Sources)), own)
	for _, source := range b.Sources {
		o := origin{source: source, health: own.health, fresh: own.fresh, added: now}
		if i := slices.IndexFunc(known, func(o origin) bool { return o.source == source }); i >= 0 {
			o = known[i]
		}
		b.origins = append(b.origins, o)
	}
}

// observeFrom takes in a report for a backend that is probed from several addresses.
func (b *Backend) observeFrom(p Probe, rise int, resumed time.Time) {
	i := slices.IndexFunc(b.origins, func(o origin) bool { return o.source == p.Source })
	if i < 0 {
		return // the node no longer holds that source
	}
	o := &b.origins[i]
	if p.Outcome == Unsent {
		if i == 0 || b.origins[0].barred {
			b.quiet = later(b.quiet, p.Started)
		}
		o.unable = true
	}
	if o.fresh {
		rise = 1
	}
	if !o.observe(p, rise, resumed) || p.Outcome == Unsent {
		return
	}
	g := gradeOf(p.Outcome)
	if g != o.grade {
		o.since = p.Started
	}
	if g >= answered && o.grade < answered {
		o.connectedSince = p.Started
	}
	o.grade, o.unable = g, false
	if g == passed {
		o.fresh, b.Proven = false, true
	}
}

// outdoes reports whether o did better than a failing origin, both before and after that one
// failed. A backend that stops or starts between two probes cannot bring that about.
func (o *origin) outdoes(failing *origin, margin time.Duration) bool {
	since := o.since
	if failing.grade == unconnected {
		since = o.connectedSince
	}
	return failing.grade != ungraded && o.grade > failing.grade &&
		failing.latest.Sub(since) >= margin && o.latest.Sub(failing.since) >= margin
}

// compareOrigins finds the barriers, and sets b.health to what is true of the backend itself.
func (b *Backend) compareOrigins(p Policy, m Member, now time.Time) {
	b.Barriers = nil
	if len(b.origins) == 0 {
		return
	}
	heard := b.health.heard
	for i := range b.origins {
		o := &b.origins[i]
		heard = later(heard, o.heard)
		o.barred = !o.good && (o.barred || slices.ContainsFunc(b.origins, func(other origin) bool { return other.outdoes(o, p.Interval/2) }))
		if o.barred {
			closed := o.grade == unconnected
			b.Barriers = append(b.Barriers, Barrier{
				Source: o.source, Closed: closed, Expired: closed && o.latest.Sub(o.since) >= p.DrainTimeout,
				Confirmed: closed && m.LastUnanswered.After(o.since) && now.Sub(m.LastUnanswered) < clientEvidence,
			})
		}
	}
	b.health = b.bestOrigin().health
	b.health.heard = heard
}

// bestOrigin returns the one that the firewalls hinder least. What the backend answers to the
// node's own address counts at once, as it does where there are no sources.
func (b *Backend) bestOrigin() *origin {
	best := &b.origins[0]
	if best.grade == answered && !best.barred {
		return best
	}
	for i := range b.origins {
		switch o := &b.origins[i]; {
		case o.grade == ungraded, best.good:
		case o.good, o.grade > best.grade, o.grade == best.grade && o.prospect < best.prospect:
			best = o
		}
	}
	return best
}

// unproven returns an origin that some path uses and whose probes do not pass, or nil. One
// that is barred comes first.
func (b *Backend) unproven(paths []Path) (found *origin) {
	for i := range b.origins {
		switch o := &b.origins[i]; {
		case o.good || !slices.ContainsFunc(paths, func(p Path) bool { return p.uses(o.source) }):
		case o.barred:
			return o
		case !o.unable:
			found = cmp.Or(found, o)
		}
	}
	return found
}

// explain says why an origin is not good. It blames the address only if that makes the difference.
func (b *Backend) explain(o *origin) string {
	best := b.bestOrigin()
	switch {
	case o.grade == ungraded:
		return fmt.Sprintf("awaiting a probe from %v", o)
	case o.barred && o.grade == passed:
		return fmt.Sprintf("%s from %v", o.detail, o)
	case o.barred && best.grade == passed:
		return fmt.Sprintf("probes from %v fail (%s), but pass from %v", o, o.detail, best)
	case o.barred && best.grade > o.grade:
		return fmt.Sprintf("probes from %v fail (%s), but are answered from %v (%s)", o, o.detail, best, best.detail)
	}
	return o.detail
}

// healthDetail is the latest verdict in words, with a barrier if there is one.
func (b *Backend) healthDetail() string {
	for i := range b.origins {
		if o := &b.origins[i]; o.barred && b.bestOrigin().grade > o.grade {
			return b.explain(o)
		}
	}
	return b.health.detail
}

// awaitsSource reports whether the first verdict from a source on a new backend is still due.
func (b *Backend) awaitsSource(now time.Time) bool {
	return slices.ContainsFunc(b.origins, func(o origin) bool {
		return o.fresh && o.grade == ungraded && now.Sub(o.added) < firstSourceVerdict
	})
}
