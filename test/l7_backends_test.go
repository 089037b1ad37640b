package test

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestBackendsRollBehindL7AndNoRequestFails(t *testing.T) {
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
					eventually(t, func() error {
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

func TestFrozenBackendsStreamsAreReset(t *testing.T) {
	for _, protocol := range []string{"http1", "h2"} {
		t.Run(protocol, func(t *testing.T) {
			r, backends := serving(t, usualMode, withL7("balance: request"), withPoolLine("protocol: "+protocol))
			shared := r.connect(caller{})
			var victims, others []*stream
			for range 30 {
				for _, conn := range []*webConn{shared, r.connect(caller{http1: true})} {
					if s := conn.openStream(t); s.backend == "b1" {
						victims = append(victims, s)
					} else {
						others = append(others, s)
					}
				}
			}

			frozen := time.Now()
			backends[0].freeze()
			var readers sync.WaitGroup
			for _, s := range victims {
				readers.Go(func() {
					if _, err := io.ReadAll(s.down); err == nil {
						t.Error("a stream ended as if it were whole")
					}
				})
			}
			readers.Wait()
			const limit = downAfter + 2*time.Second
			took := time.Since(frozen)
			t.Logf("%d streams were reset within %v of the freeze (limit %v)", len(victims), ms(took), limit)
			if len(victims) == 0 || took > limit {
				t.Error("want some, and in time")
			}

			check(t, r.hasState("b1", down))
			for _, s := range others {
				check(t, s.finish())
			}
			for range 30 {
				shared.mustPost(t)
			}
		})
	}
}
