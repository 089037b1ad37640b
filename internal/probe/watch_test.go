package probe_test

import (
	"net"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

func TestProbesOverlapAndStopWithoutAVerdict(t *testing.T) {
	l := listen(t).(*net.TCPListener)
	w := probe.NewScheduler(func(int) {}).Watch(probe.New(health(model.ProbeHTTP)), addressOf(l), time.Now(), 0, func(r pool.Probe) {
		t.Errorf("report %+v from a server that said nothing", r)
	})
	defer w.Stop()
	_ = l.SetDeadline(time.Now().Add(30 * time.Second)) // before the first probe can time out
	for range 3 {
		conn, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
	}
}

func TestUseChangesSettingsAndPace(t *testing.T) {
	details := make(chan string, 1)
	h := health(model.ProbeHTTP)
	h.Interval = time.Hour
	w := probe.NewScheduler(func(int) {}).Watch(probe.New(h), serveRaw(t, respond(500, "")), time.Now(), 0, func(r pool.Probe) {
		if r.Outcome != pool.Pending {
			select {
			case details <- r.Detail:
			default:
			}
		}
	})
	defer w.Stop()
	await := func(want string) {
		t.Helper()
		select {
		case got := <-details:
			if got != want {
				t.Fatalf("verdict %q, want %q", got, want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("no verdict %q", want)
		}
	}
	await("/readyz 500")
	h.Path, h.Interval = "/livez", 20*time.Millisecond
	w.Use(probe.New(h), time.Now())
	await("/livez 500")
	await("/livez 500")
}

func TestTheDelaySetsTheRhythm(t *testing.T) {
	const delay = 100 * time.Millisecond
	h := health(model.ProbeTCP)
	h.Interval = 150 * time.Millisecond
	starts := make(chan time.Time, 3)
	backend, began := addressOf(listen(t)), time.Now()
	w := probe.NewScheduler(func(int) {}).Watch(probe.New(h), backend, began, delay, func(r pool.Probe) {
		if r.Outcome != pool.Pending {
			select {
			case starts <- r.Started:
			default:
			}
		}
	})
	defer w.Stop()
	var last time.Duration
	for i := range cap(starts) {
		last = max(last, (<-starts).Sub(began))
		if earliest := delay + time.Duration(i)*h.Interval; last < earliest {
			t.Errorf("%d probes had started after %v, want no sooner than %v", i+1, last, earliest)
		}
	}
}
