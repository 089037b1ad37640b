package address

import "time"

const (
	// ReadInterval is how often each node reads the holder's Lease.
	ReadInterval = 500 * time.Millisecond
	// renewInterval is the least time between two renewals. With ReadInterval, it gives one a second.
	renewInterval = 750 * time.Millisecond
	// leaseDuration is how long the holder may be silent before another node takes the Lease.
	leaseDuration = 3 * time.Second
	// longLease replaces leaseDuration while the holder restarts, and after an API outage, since the holder may reach
	// the API later than this node does.
	longLease = 10 * time.Second
	// longestGap is the longest time between two successful reads that does not count as an outage.
	longestGap = 2 * time.Second
)

// HolderLease is the Lease that says which node holds the addresses. It has no Version if it does not exist.
type HolderLease struct {
	// Name tells the Leases of several installations apart.
	Name string
	// Node is the holder, and Installation says what that node serves.
	Node         string
	Installation Installation
	// Version is the resource version, which changes with each renewal.
	Version  string
	Duration time.Duration
	// Failing says that the holder cannot serve, and keeps the addresses only until a ready node takes them.
	Failing bool
}

// Health is the state of the node that takes part in an [Election].
type Health int

// The states. Only a Ready node takes the Lease from another.
const (
	Starting Health = iota
	Ready
	Failing
	// Stopped is for the last renewal of a process, which leaves time for a restart.
	Stopped
)

// Role is what a node knows of its part.
type Role int

// The roles.
const (
	// Unknown means that the node has seen no renewal lately. Either the API is unreachable, or the holder is.
	Unknown Role = iota
	// Holder means that the node has just renewed the Lease.
	Holder
	// Standby means that another node has just renewed the Lease.
	Standby
)

// Election is one node's view of the holder's Lease. It measures only how long the Lease has been unchanged, by
// the node's own clock, so the nodes' clocks need not agree.
type Election struct {
	// Node is this node's name, which must be unique and outlast a restart.
	Node string
	// Installation says what this node serves.
	Installation Installation

	// lease is the Lease as last seen. It keeps its Node if it is deleted.
	lease HolderLease
	// lastRead is when the Lease was last read, and renewed is when it last changed. renewed is zero until a change has been seen.
	lastRead, renewed time.Time
	// written is when this node began its last successful write.
	written time.Time
	// expires is when another node's Lease may be taken.
	expires time.Time
}

// Read records the result of a successful read.
func (e *Election) Read(l HolderLease, now time.Time) {
	if l.Version != "" && l.Name != e.lease.Name {
		*e = Election{Node: e.Node, Installation: e.Installation}
	}
	changed := l.Version != e.lease.Version
	switch {
	case now.Sub(e.lastRead) > longestGap:
		e.expires = now.Add(longLease)
	case changed:
		e.renewed, e.expires = now, now.Add(min(max(l.Duration, leaseDuration), longLease))
	}
	if l.Version == "" {
		l.Node = e.lease.Node
	}
	e.lease, e.lastRead = l, now
}

// ReadFailed records that the API did not answer.
func (e *Election) ReadFailed() { e.lastRead = time.Time{} }

// Next returns the Lease to write after a call of Read, if any. The write must fail unless the Lease still has that Version.
func (e *Election) Next(health Health, now time.Time) (_ HolderLease, write bool) {
	next := HolderLease{Name: e.lease.Name, Node: e.Node, Installation: e.Installation, Version: e.lease.Version, Duration: leaseDuration, Failing: health == Failing}
	if e.lease.Node != e.Node {
		return next, health == Ready && (e.lease.Node == "" || e.lease.Failing || !now.Before(e.expires))
	}
	if health == Stopped {
		next.Duration, next.Failing = longLease, e.lease.Failing
		return next, true
	}
	return next, now.Sub(e.written) >= renewInterval
}

// Wrote records a successful write, which began at the given time.
func (e *Election) Wrote(l HolderLease, began time.Time) {
	e.lease, e.written, e.expires = l, began, began.Add(leaseDuration)
}

// Role returns this node's role.
func (e *Election) Role(now time.Time) Role {
	switch mine := e.lease.Node == e.Node; {
	case mine && now.Sub(e.written) < leaseDuration:
		return Holder
	case !mine && now.Sub(e.renewed) < leaseDuration:
		return Standby
	}
	return Unknown
}

// Holder returns the node that the Lease last named, or "".
func (e *Election) Holder() string { return e.lease.Node }
