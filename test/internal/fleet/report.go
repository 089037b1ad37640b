package fleet

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Report is what has happened to a fleet.
type Report struct {
	// Requests counts the finished calls to client-go, lists and watches too.
	// Tries counts the HTTP requests that it made of them.
	Requests, Tries int
	Connections     int
	// LongestStall is the longest that a call took, or a watch to begin.
	LongestStall time.Duration
	Failed       []Failure
	FailedDials  []error
	Deferred     []Deferral

	// Ended holds the watches that ended cleanly between two events, Expired
	// those that got 410, and Broken those that ended in any other way.
	Ended, Expired, Broken []WatchEnd
	Relists                []Relist
	// Events counts those that came by a watch.
	Events int
	// WrongEvents has an error for each event that was missed or repeated.
	WrongEvents []error
}

// Failure is a request with a try that met a transport error, a cut body, or a
// status from 300 up that is not a [Deferral].
type Failure struct {
	Client string
	At     time.Time
	Err    error
	// Surfaced is false if client-go hid the failure by trying again.
	Surfaced bool
}

// Deferral is a 429 with Retry-After, which is how a server with
// --shutdown-send-retry-after sends its clients elsewhere.
type Deferral struct {
	Client string
	At     time.Time
	// Peer is the first DNS name in the certificate that the client saw.
	Peer string
	// Stall is how long the whole call took.
	Stall time.Duration
}

// WatchEnd is the end of a watch.
type WatchEnd struct {
	Client string
	Quiet  bool
	At     time.Time
	// Peer is the first DNS name in the certificate that the client saw.
	Peer string
	// AuditID is for [Meter.ServerOf], which sees through a proxy.
	AuditID string
	// Err is set for a broken watch.
	Err error
}

// Relist is a list request of an informer after its first.
type Relist struct {
	At time.Time
	// After is the end that led to it: that of the last watch not to get 410.
	After WatchEnd
}

// Report returns what has happened so far.
func (f *Fleet) Report() (r Report) {
	f.observer.change(func() {
		r = f.observer.record
		r.Failed, r.FailedDials, r.Deferred = slices.Clone(r.Failed), slices.Clone(r.FailedDials), slices.Clone(r.Deferred)
	})
	for _, c := range f.clients {
		c.informer.addTo(&r)
	}
	return r
}

// Err describes the first few failed requests, failed dials, broken watches and
// wrong events, if there are any. Whether the rest is in order is for the caller
// to say.
func (r Report) Err() error {
	var failed, broken []error
	for _, f := range r.Failed {
		failed = append(failed, fmt.Errorf("%s %s: %w", clock(f.At), f.Client, f.Err))
	}
	for _, w := range r.Broken {
		broken = append(broken, fmt.Errorf("%s %s, from %s: %w", clock(w.At), w.Client, w.Peer, w.Err))
	}
	return errors.Join(sample("failed requests", failed), sample("failed dials", r.FailedDials),
		sample("broken watches", broken), sample("missed or repeated events", r.WrongEvents))
}

func sample(what string, errs []error) error {
	const enough = 10
	if len(errs) == 0 {
		return nil
	}
	return fmt.Errorf("%d %s:\n%w", len(errs), what, errors.Join(errs[:min(len(errs), enough)]...))
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }

// String sums the report up, for a log.
func (r Report) String() string {
	return fmt.Sprintf("%d requests over %d connections: %d failed, %d were put off by a 429, and the slowest took %v; "+
		"%d events: %d missed or repeated; watches: %d ended cleanly, %d expired, %d broke; %d relists",
		r.Requests, r.Connections, len(r.Failed), len(r.Deferred), r.LongestStall.Round(time.Millisecond),
		r.Events, len(r.WrongEvents), len(r.Ended), len(r.Expired), len(r.Broken), len(r.Relists))
}
