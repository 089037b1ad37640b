package traffic

import (
	"cmp"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// shortestQuiet is how long a failure must not recur before it counts as over. The time doubles whenever the
	// failure comes back, so that a client which fails now and then does not fill the log.
	shortestQuiet = 10 * time.Second
	// failureMemory is how long a failure is still shown after it is over. It also bounds the doubling of shortestQuiet.
	failureMemory = 5 * time.Minute
	// distrustFor is how long after a backend's own failure [Failures.othersServe] assumes that it cannot take over
	// the connections that another backend has failed. It covers the 2 s for which the data path skips a failed
	// backend, and the gaps between a client's first SYN retransmissions, during which the backend's counters do not
	// grow.
	distrustFor = 5 * time.Second
)

// Service is what [Failures] needs to know of a service to explain its failures.
// Only Hook is set if a reload has removed the service.
type Service struct {
	model.Service
	Hook l4.Hook
	// Health and Backends describe the pool whose backends failed. That is the service's L4 pool, or the pool of one
	// of its SNI routes.
	Health   model.Health
	Backends []pool.Backend
}

// Failures watches the counters of failed connections and packets, and logs when each kind of failure begins and
// ends. It is not safe for concurrent use.
type Failures struct {
	log     *slog.Logger
	service func(name, sniPool string) Service
	byKey   map[failureKey]*failure
}

// failureKey identifies a failure. It has no service if the reason concerns the whole node.
type failureKey struct {
	service, sniPool string
	reason           admin.FailureReason
}

// failure is a period during which one counter kept growing, for any of a service's backends.
type failure struct {
	active      bool
	count       uint64
	since, last time.Time
	// quiet is how long the counter must stay unchanged before the failure counts as over.
	quiet time.Duration
	// backends holds when each backend's counter last grew.
	backends map[netip.AddrPort]time.Time
	// reachedClients is when the failure last occurred with no other backend to take the connection.
	reachedClients time.Time
	// alarmed is set once the log has said that traffic is failing.
	alarmed bool
}

// NewFailures returns an empty Failures. The function service looks up the current state of a service by its name.
func NewFailures(log *slog.Logger, service func(name, sniPool string) Service) *Failures {
	return &Failures{log: log, service: service, byKey: map[failureKey]*failure{}}
}

// Observe records which counters have grown between two readings.
func (fs *Failures) Observe(before, after *History) {
	if before.At.IsZero() {
		return // This is the first reading. The counters outlive the process, so what they hold may have happened long ago.
	}
	now := after.At
	warn := func(key failureKey, message string) {
		f := fs.describe(key)
		fs.logFor(f).Warn(message, "cause", f.Cause, "fix", f.Fix)
	}
	begun := fs.add(&before.Reading, &after.Reading, now)
	for key, f := range fs.byKey {
		if !f.last.Equal(now) || fs.othersServe(key, now) {
			continue
		}
		f.reachedClients = now
		if !f.alarmed && !isClientFault(key.reason) {
			f.alarmed = true
			warn(key, "traffic is failing")
		}
	}
	for _, key := range begun {
		if isClientFault(key.reason) {
			warn(key, "some clients are turned away")
		} else if !fs.byKey[key].alarmed {
			warn(key, "a backend is failing, and others serve its clients")
		}
	}
	for _, key := range fs.age(now) {
		f := fs.describe(key)
		fs.logFor(f).Info("the failure has passed", "count", f.Count, "lasted", f.Last.Sub(f.Since).Round(time.Second))
	}
}

// othersServe reports whether the connections that have just failed were redispatched, that is, retried on another
// backend. No counter records a redispatch. othersServe assumes one if each failing backend has an alternative of the
// same address family that takes new connections and has not failed within distrustFor.
func (fs *Failures) othersServe(key failureKey, now time.Time) bool {
	s := fs.service(key.service, key.sniPool)
	if len(s.Backends) == 0 || !s.canRedispatch(key.reason) {
		return false
	}
	servedIs4 := map[bool]bool{}
	for _, b := range s.Backends {
		if b.EffectiveWeight > 0 && !fs.hasFailedSince(key, b.Address, now.Add(-distrustFor)) {
			servedIs4[b.Address.Addr().Is4()] = true
		}
	}
	for address, last := range fs.byKey[key].backends {
		if last.Equal(now) && !servedIs4[address.Addr().Is4()] {
			return false
		}
	}
	return true
}

func (fs *Failures) hasFailedSince(key failureKey, backend netip.AddrPort, since time.Time) bool {
	return slices.ContainsFunc(backendCauses, func(c backendCause) bool {
		f := fs.byKey[failureKey{key.service, key.sniPool, c.reason}]
		return f != nil && f.backends[backend].After(since)
	})
}

func (fs *Failures) logFor(f admin.Failure) *slog.Logger {
	if f.Service == "" {
		return fs.log.With("reason", f.Reason)
	}
	return fs.log.With("reason", f.Reason, "service", f.Service, "backends", f.BackendList())
}

// add records how much each counter has grown between two readings, and returns the failures that have just begun.
func (fs *Failures) add(before, after *Reading, now time.Time) (begun []failureKey) {
	count := func(key failureKey, backend netip.AddrPort, was, is uint64) {
		if is <= was {
			return
		}
		f := fs.byKey[key]
		if f == nil || !f.active {
			quiet := shortestQuiet
			if f != nil {
				quiet = min(2*f.quiet, failureMemory)
			}
			f = &failure{active: true, since: now, quiet: quiet, backends: map[netip.AddrPort]time.Time{}}
			fs.byKey[key] = f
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
	for was, is := range after.l4Since(before) {
		for _, c := range backendCauses {
			count(failureKey{is.Service, is.Pool, c.reason}, is.Address, c.counter(was), c.counter(is))
		}
	}
	return begun
}

// age marks as over, and returns, the active failures whose counters have not grown for their [failure.quiet] period.
// It forgets the failures that ended more than failureMemory ago.
func (fs *Failures) age(now time.Time) (passed []failureKey) {
	for key, f := range fs.byKey {
		switch quiet := now.Sub(f.last); {
		case quiet < f.quiet:
			// One backend may recover while another goes on failing.
			maps.DeleteFunc(f.backends, func(_ netip.AddrPort, last time.Time) bool { return f.last.Sub(last) >= f.quiet })
		case f.active:
			f.active = false
			passed = append(passed, key)
		case quiet >= f.quiet+failureMemory:
			delete(fs.byKey, key)
		}
	}
	return passed
}

// List returns the active failures, and then those that have passed recently.
func (fs *Failures) List() []admin.Failure {
	active, passed := []admin.Failure{}, []admin.Failure{}
	for _, key := range slices.SortedFunc(maps.Keys(fs.byKey), func(a, b failureKey) int {
		return cmp.Or(cmp.Compare(a.service, b.service), cmp.Compare(a.sniPool, b.sniPool), cmp.Compare(a.reason, b.reason))
	}) {
		if f := fs.describe(key); f.Active {
			active = append(active, f)
		} else {
			passed = append(passed, f)
		}
	}
	return append(active, passed...)
}

func (fs *Failures) describe(key failureKey) admin.Failure {
	f, s := fs.byKey[key], fs.service(key.service, key.sniPool)
	words := explain(key, s)
	described := admin.Failure{
		Reason: key.reason, Service: key.service, SNIPool: key.sniPool, Active: f.active, Count: f.count, Since: f.since, Last: f.last,
		Redispatched: f.last.Sub(f.reachedClients) >= shortestQuiet, ClientFault: isClientFault(key.reason), Cause: words.cause, Fix: words.fix,
	}
	names := map[netip.AddrPort]string{}
	for _, b := range s.Backends {
		names[b.Address] = b.Name
	}
	for _, address := range slices.SortedFunc(maps.Keys(f.backends), netip.AddrPort.Compare) {
		described.Backends = append(described.Backends, cmp.Or(names[address], address.String()))
	}
	return described
}
