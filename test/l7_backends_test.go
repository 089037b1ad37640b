package test

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

func TestBackendsRollBehindL7AndNoRequestFails(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		protocol string
		warning  bool
	}{
		"http1": {"http1", true},
		"h2":    {"h2", true},
		// GOAWAY says which requests never ran, so HTTP/2 needs no failing probe first.
		"h2 without warning": {"h2", false},
	} {
		t.Run(name, func(t *testing.T) {
			r, backends := serving(t, usualMode, withL7("balance: request"), withPoolLine("protocol: "+test.protocol))
			conn := r.connect(caller{})
			load := r.underLoad(func() {
				for _, b := range backends {
					stream := conn.openStreamTo(t, b.name)
					if test.warning {
						b.turnUnready()
						r.awaitState(draining, b.name)
					}
					before := r.resent()
					check(t, b.process.Signal(syscall.SIGTERM))
					eventually.Succeeds(t, patience, func() error {
						if !test.warning && r.resent() == before {
							return errors.New("no request has met the stopping backend")
						}
						return nil
					})
					check(t, stream.finish())
					check(t, b.process.Wait())
					r.awaitState(draining, b.name)
					b.start()
					r.awaitState(ready, b.name)
				}
			})
			t.Logf("%d requests, 0 failed; lbd sent %v again that had not run", load.total(), r.resent())

			// The same connection now reaches every backend again.
			const samples = 300
			got := answers{}
			for range samples {
				got[conn.mustPost(t)]++
			}
			for _, b := range backends {
				if n := got[answer{http.StatusOK, b.name, tierL7}]; n < samples/5 {
					t.Errorf("after the roll, %s got %d of %d requests", b.name, n, samples)
				}
			}
		})
	}
}

func (r *rig) resent() float64 { return r.metrics().sum("lbd_l7_retries_total", `result="resent"`) }

// openStreamTo opens streams until one reaches the backend, and ends the others.
func (c *webConn) openStreamTo(t *testing.T, backend string) *stream {
	t.Helper()
	for range 100 {
		s := c.openStream(t)
		if s.backend == backend {
			return s
		}
		defer func() { check(t, s.finish()) }()
	}
	t.Fatalf("no stream reached %s", backend)
	return nil
}

// openStreams opens some on shared, and as many on HTTP/1.1 connections of their
// own. It returns those of one backend, of which there must be some, and the others.
func (r *rig) openStreams(shared *webConn, backend string) (its, others streams) {
	r.t.Helper()
	for range 30 {
		for _, conn := range []*webConn{shared, r.connect(caller{http1: true})} {
			if s := conn.openStream(r.t); s.backend == backend {
				its = append(its, s)
			} else {
				others = append(others, s)
			}
		}
	}
	if len(its) == 0 {
		r.t.Fatalf("no stream reached %s", backend)
	}
	return its, others
}

func TestFrozenBackendsStreamsAreReset(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http1", "h2"} {
		t.Run(protocol, func(t *testing.T) {
			r, backends := serving(t, usualMode, withL7("balance: request"), withPoolLine("protocol: "+protocol))
			shared := r.connect(caller{})
			victims, others := r.openStreams(shared, "b1")

			frozen := time.Now()
			backends[0].freeze()
			victims.expectResets(t, frozen, downAfter-2*probeInterval, downAfter+2*time.Second)

			check(t, r.hasState("b1", down))
			others.finish(t)
			for range 30 {
				shared.mustPost(t)
			}
		})
	}
}

func TestDrainTimeoutResetsTheStreamsThatAreLeft(t *testing.T) {
	t.Parallel()
	const drainTimeout = 5 * time.Second
	r, backends := serving(t, usualMode, withL7("balance: request"), withPoolKey("drainTimeout", drainTimeout))
	shared := r.connect(caller{})
	victims, others := r.openStreams(shared, "b1")

	began := backends[0].turnUnready()
	r.awaitState(draining, "b1")
	for range 30 {
		if shared.mustPost(t).backend == "b1" {
			t.Fatal("b1 is draining, yet it got a request")
		}
	}
	victims.expectResets(t, began, drainTimeout, drainTimeout+probeInterval+2*time.Second)
	others.finish(t)
}

func TestL7FailsOpenAndWithNobodyLeftAnswers503(t *testing.T) {
	t.Parallel()
	inModes(t, l7Modes, func(t *testing.T, m mode) {
		r, backends := serving(t, m, withL7("select: {sources: ["+clientIP+"/32]}"))
		old := r.connect(caller{})
		expect := func(status int) {
			t.Helper()
			for _, conn := range []*webConn{old, r.connect(caller{}), r.connect(caller{http1: true})} {
				got, err := conn.call(http.MethodPost, "/", "a body")
				if err != nil || got.status != status || got.tier != tierL7 {
					t.Fatalf("got %+v, %v; want %d from L7", got, err, status)
				}
			}
		}

		stream := old.openStream(t)
		for _, b := range backends {
			b.turnUnready()
		}
		r.awaitState(draining, "b1", "b2", "b3")
		expect(http.StatusOK)
		check(t, stream.finish())

		for _, b := range backends {
			_ = b.process.Stop(syscall.SIGKILL)
		}
		eventually.Succeeds(t, patience, func() error {
			if r.status().Pools[0].FailOpen {
				return errors.New("the pool still fails open")
			}
			return nil
		})
		expect(http.StatusServiceUnavailable)

		backends[0].start()
		r.awaitState(ready, "b1")
		expect(http.StatusOK)
	})
}
