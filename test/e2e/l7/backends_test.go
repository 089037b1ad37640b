package l7

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestBackendsRollBehindL7AndNoRequestFails(t *testing.T) {
	rig.Parallel(t)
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
			r, backends := rig.Serving(t, rig.UsualMode, rig.WithL7("balance: request"), rig.WithPoolLine("protocol: "+test.protocol))
			conn := r.Connect(rig.WebOptions{})
			load := r.UnderLoad(func() {
				for _, b := range backends {
					stream := openStreamTo(t, conn, b.Name)
					if test.warning {
						b.TurnUnready()
						r.AwaitState(rig.Draining, b.Name)
					}
					before := resent(r)
					rig.Check(t, b.Process.Signal(syscall.SIGTERM))
					eventually.Succeeds(t, rig.Patience, func() error {
						if !test.warning && resent(r) == before {
							return errors.New("no request has met the stopping backend")
						}
						return nil
					})
					rig.Check(t, stream.Finish())
					rig.Check(t, b.Process.Wait())
					r.AwaitState(rig.Draining, b.Name)
					b.Start()
					r.AwaitState(rig.Ready, b.Name)
				}
			})
			t.Logf("%d requests, 0 failed; lbd sent %v again that had not run", load.Total(), resent(r))

			// The same connection now reaches every backend again.
			const samples = 300
			got := rig.Answers{}
			for range samples {
				got[conn.MustPost(t)]++
			}
			for _, b := range backends {
				if n := got[rig.Answer{Status: http.StatusOK, Backend: b.Name, Tier: rig.TierL7}]; n < samples/5 {
					t.Errorf("after the roll, %s got %d of %d requests", b.Name, n, samples)
				}
			}
		})
	}
}

func resent(r *rig.Rig) float64 { return r.Metrics().Sum("lbd_l7_retries_total", `result="resent"`) }

// openStreamTo opens streams until one reaches the backend, and ends the others.
func openStreamTo(t *testing.T, c *rig.WebConn, backend string) *rig.Stream {
	t.Helper()
	for range 100 {
		s := c.OpenStream(t)
		if s.Backend == backend {
			return s
		}
		defer func() { rig.Check(t, s.Finish()) }()
	}
	t.Fatalf("no stream reached %s", backend)
	return nil
}

// openStreams opens some on shared, and as many on HTTP/1.1 connections of their
// own. It returns those of one backend, of which there must be some, and the others.
func openStreams(r *rig.Rig, shared *rig.WebConn, backend string) (its, others rig.Streams) {
	r.T.Helper()
	for range 30 {
		for _, conn := range []*rig.WebConn{shared, r.Connect(rig.WebOptions{HTTP1: true})} {
			if s := conn.OpenStream(r.T); s.Backend == backend {
				its = append(its, s)
			} else {
				others = append(others, s)
			}
		}
	}
	if len(its) == 0 {
		r.T.Fatalf("no stream reached %s", backend)
	}
	return its, others
}

func TestFrozenBackendsStreamsAreReset(t *testing.T) {
	rig.Parallel(t)
	for _, protocol := range []string{"http1", "h2"} {
		t.Run(protocol, func(t *testing.T) {
			r, backends := rig.Serving(t, rig.UsualMode, rig.WithL7("balance: request"), rig.WithPoolLine("protocol: "+protocol))
			shared := r.Connect(rig.WebOptions{})
			victims, others := openStreams(r, shared, "b1")

			frozen := time.Now()
			backends[0].Freeze()
			victims.ExpectResets(t, frozen, rig.DownAfter-2*rig.ProbeInterval, rig.DownAfter+2*time.Second)

			rig.Check(t, r.HasState("b1", rig.Down))
			others.Finish(t)
			for range 30 {
				shared.MustPost(t)
			}
		})
	}
}

func TestDrainTimeoutResetsTheStreamsThatAreLeft(t *testing.T) {
	rig.Parallel(t)
	const drainTimeout = 5 * time.Second
	r, backends := rig.Serving(t, rig.UsualMode, rig.WithL7("balance: request"), rig.WithPoolKey("drainTimeout", drainTimeout))
	shared := r.Connect(rig.WebOptions{})
	victims, others := openStreams(r, shared, "b1")

	began := backends[0].TurnUnready()
	r.AwaitState(rig.Draining, "b1")
	for range 30 {
		if shared.MustPost(t).Backend == "b1" {
			t.Fatal("b1 is draining, yet it got a request")
		}
	}
	victims.ExpectResets(t, began, drainTimeout, drainTimeout+rig.ProbeInterval+2*time.Second)
	others.Finish(t)
}

func TestL7FailsOpenAndWithNobodyLeftAnswers503(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.L7Modes, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m, rig.WithL7("select: {sources: ["+rig.ClientIP+"/32]}"))
		old := r.Connect(rig.WebOptions{})
		expect := func(status int) {
			t.Helper()
			for _, conn := range []*rig.WebConn{old, r.Connect(rig.WebOptions{}), r.Connect(rig.WebOptions{HTTP1: true})} {
				got, err := conn.Call(http.MethodPost, "/", "a body")
				if err != nil || got.Status != status || got.Tier != rig.TierL7 {
					t.Fatalf("got %+v, %v; want %d from L7", got, err, status)
				}
			}
		}

		stream := old.OpenStream(t)
		for _, b := range backends {
			b.TurnUnready()
		}
		r.AwaitState(rig.Draining, "b1", "b2", "b3")
		expect(http.StatusOK)
		rig.Check(t, stream.Finish())

		for _, b := range backends {
			_ = b.Process.Stop(syscall.SIGKILL)
		}
		eventually.Succeeds(t, rig.Patience, func() error {
			if r.Status().Pools[0].FailOpen {
				return errors.New("the pool still fails open")
			}
			return nil
		})
		expect(http.StatusServiceUnavailable)

		backends[0].Start()
		r.AwaitState(rig.Ready, "b1")
		expect(http.StatusOK)
	})
}
