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
	// distrustFor is how long after a failure a backend does not count as one that serves clients.
	// It covers the 2 s in which it is passed over, and the gaps between a client's first SYNs.
	distrustFor = 5 * time.Second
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
	// reachedClients is when it last happened with no other backend to take the connection.
	reachedClients time.Time
	// alarmed is set once the log has said that traffic is failing.
	alarmed bool
}

// redispatched reports whether clients have been spared the latest of it.
func (f *failure) redispatched() bool { return f.last.Sub(f.reachedClients) >= shortestQuiet }

// followFailures takes note of what has grown from the previous reading to the latest.
// The caller holds c.mu.
func (c *controller) followFailures(previous traffic) {
	if previous.at.IsZero() {
		return // The counters are pinned, so their first values may be of any age.
	}
	now := c.traffic.at
	warn := func(key failureKey, message string) {
		f := c.describeFailure(key, c.failures[key])
		failureLog(c.log, f).Warn(message, "cause", f.Cause, "fix", f.Fix)
	}
	begun := c.failures.add(previous.reading, c.traffic.reading, now)
	for key, f := range c.failures {
		if !f.last.Equal(now) || c.othersServe(key, now) {
			continue
		}
		f.reachedClients = now
		if !f.alarmed {
			f.alarmed = true
			warn(key, "traffic is failing")
		}
	}
	for _, key := range begun {
		if !c.failures[key].alarmed {
			warn(key, "a backend is failing, and others serve its clients")
		}
	}
	for _, key := range c.failures.age(now) {
		f := c.describeFailure(key, c.failures[key])
		failureLog(c.log, f).Info("the failure has passed", "count", f.Count, "lasted", f.Last.Sub(f.Since).Round(time.Second))
	}
}

// othersServe reports whether the connections that have just failed went to another backend.
// No counter tells, so it goes by whether each failing backend has one of its address family
// beside it that takes new connections and has not failed lately. The caller holds c.mu.
func (c *controller) othersServe(key failureKey, now time.Time) bool {
	g := c.held[key.service]
	if g == nil || !c.settingsOf(key.service).canRedispatch(key.reason) {
		return false
	}
	servedIs4 := map[bool]bool{}
	for _, b := range g.snapshot.Backends {
		if b.EffectiveWeight > 0 && !c.failures.hasFailedSince(target{key.service, b.Address}, now.Add(-distrustFor)) {
			servedIs4[b.Address.Addr().Is4()] = true
		}
	}
	for address, last := range c.failures[key].backends {
		if last.Equal(now) && !servedIs4[address.Addr().Is4()] {
			return false
		}
	}
	return true
}

func (fs failures) hasFailedSince(backend target, since time.Time) bool {
	return slices.ContainsFunc(backendCauses, func(c backendCause) bool {
		f := fs[failureKey{backend.service, c.reason}]
		return f != nil && f.backends[backend.address].After(since)
	})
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
		count(failureKey{reason: c.reason}, netip.AddrPort{}, c.counter(before), c.counter(after))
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
		Redispatched: f.redispatched(), Cause: words.cause, Fix: words.fix,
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
