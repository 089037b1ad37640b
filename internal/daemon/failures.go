package daemon

import (
	"cmp"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/admin"
)

const (
	// shortestQuiet is how long a failure must stay away at first, to count as passed.
	// That doubles each time it comes back, so that a rare client does not fill the log.
	shortestQuiet = 10 * time.Second
	// failureMemory is how long one that has passed is still shown, and bounds the doubling.
	failureMemory = 5 * time.Minute
)

// failures follows the counters that mean trouble for clients, from one reading to the next.
type failures map[failureKey]*failure

// failureKey has no service if the reason concerns the whole node.
type failureKey struct {
	service string
	reason  admin.FailureReason
}

// failure is a time during which one counter kept growing, for any of a service's backends.
type failure struct {
	active      bool
	count       uint64
	since, last time.Time
	// quiet is how long after last it counts as passed.
	quiet time.Duration
	// backends holds when the counter of each last grew.
	backends map[netip.AddrPort]time.Time
}

// followFailures takes note of what has grown from the previous reading to the latest.
// The caller holds c.mu.
func (c *controller) followFailures(previous traffic) {
	if previous.at.IsZero() {
		return // The counters are pinned, so their first values may be of any age.
	}
	now := c.traffic.at
	for _, key := range c.failures.add(previous.reading, c.traffic.reading, now) {
		f := c.describeFailure(key, c.failures[key])
		failureLog(c.log, f).Warn("traffic is failing", "cause", f.Cause, "fix", f.Fix)
	}
	for _, key := range c.failures.age(now) {
		f := c.describeFailure(key, c.failures[key])
		failureLog(c.log, f).Info("the failure has passed", "count", f.Count, "lasted", f.Last.Sub(f.Since).Round(time.Second))
	}
}

func failureLog(log *slog.Logger, f admin.Failure) *slog.Logger {
	if f.Service == "" {
		return log.With("reason", f.Reason)
	}
	return log.With("reason", f.Reason, "service", f.Service, "backends", f.BackendList())
}

// add counts the growth between two readings, and returns the failures that begin with it.
func (fs failures) add(before, after reading, now time.Time) (begun []failureKey) {
	count := func(key failureKey, backend netip.AddrPort, was, is uint64) {
		if is <= was {
			return
		}
		f := fs[key]
		if f == nil || !f.active {
			quiet := shortestQuiet
			if f != nil {
				quiet = min(2*f.quiet, failureMemory)
			}
			f = &failure{active: true, since: now, quiet: quiet, backends: map[netip.AddrPort]time.Time{}}
			fs[key] = f
			begun = append(begun, key)
		}
		f.count, f.last = f.count+is-was, now
		if backend.IsValid() {
			f.backends[backend] = now
		}
	}
	for _, c := range nodeCauses {
		count(failureKey{reason: c.reason}, netip.AddrPort{}, c.counter(before.l4), c.counter(after.l4))
	}
	for _, is := range after.l4.Backends {
		// A backend that is new to this process may have pinned counters too.
		if was, known := before.forwarded[target{is.Service, is.Address}]; known {
			for _, c := range backendCauses {
				count(failureKey{is.Service, c.reason}, is.Address, c.counter(was), c.counter(is))
			}
		}
	}
	return begun
}

// age returns the failures that pass at this moment, and forgets those that did long ago.
func (fs failures) age(now time.Time) (passed []failureKey) {
	for key, f := range fs {
		switch quiet := now.Sub(f.last); {
		case quiet < f.quiet:
			// One backend may recover while another fails on.
			maps.DeleteFunc(f.backends, func(_ netip.AddrPort, last time.Time) bool { return f.last.Sub(last) >= f.quiet })
		case f.active:
			f.active = false
			passed = append(passed, key)
		case quiet >= f.quiet+failureMemory:
			delete(fs, key)
		}
	}
	return passed
}

// failureStatus lists the active failures first. The caller holds c.mu.
func (c *controller) failureStatus() []admin.Failure {
	active, passed := []admin.Failure{}, []admin.Failure{}
	for _, key := range slices.SortedFunc(maps.Keys(c.failures), func(a, b failureKey) int {
		return cmp.Or(cmp.Compare(a.service, b.service), cmp.Compare(a.reason, b.reason))
	}) {
		if f := c.describeFailure(key, c.failures[key]); f.Active {
			active = append(active, f)
		} else {
			passed = append(passed, f)
		}
	}
	return append(active, passed...)
}

func (p plan) describeFailure(key failureKey, f *failure) admin.Failure {
	words := p.explain(key)
	described := admin.Failure{
		Reason: key.reason, Service: key.service, Active: f.active, Count: f.count, Since: f.since, Last: f.last,
		Cause: words.cause, Fix: words.fix,
	}
	names := map[netip.AddrPort]string{}
	if g := p.held[key.service]; g != nil {
		for _, b := range g.snapshot.Backends {
			names[b.Address] = b.Name
		}
	}
	for _, address := range slices.SortedFunc(maps.Keys(f.backends), netip.AddrPort.Compare) {
		described.Backends = append(described.Backends, cmp.Or(names[address], address.String()))
	}
	return described
}
