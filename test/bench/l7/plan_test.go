package main

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/gauge"
)

func TestMain(m *testing.M) {
	playRoleIfAsked()
	m.Run()
}

func shortPlan(t *testing.T) plan {
	t.Helper()
	p, err := parseFlags([]string{"-lbd", cmp.Or(os.Getenv("LBD"), "../../../bin/lbd"), "-rounds", "1", "-requests", "256", "-streams", "2100",
		"-connections", "50", "-settle", "0"})
	if err != nil {
		t.Fatal(err)
	}
	if err := p.checkPrograms(); err != nil {
		labtest.Skip(t, err.Error())
	}
	return p
}

func TestEveryProxyIsMeasuredUnderEveryLoad(t *testing.T) {
	p := shortPlan(t)
	for i := range p.floods {
		p.floods[i].connections = min(p.floods[i].connections, 1000)
	}
	r, err := p.run()
	if err != nil {
		t.Fatal(err)
	}
	if len(r.results) != len(workloads) {
		t.Errorf("got %d results, want %d", len(r.results), len(workloads))
	}
	for _, result := range r.results {
		for _, sub := range result.among(r.subjects) {
			if top := result.top[sub]; result.metric == pacedLatency && top < result.pace() {
				continue
			}
			if samples := result.samples[sub]; len(samples) != 1 || samples[0] <= 0 {
				t.Errorf("%s, %s: samples %v, want one", result.name, sub, samples)
			}
		}
	}
	if r.memory.before <= 0 || r.memory.after <= r.memory.before {
		t.Errorf("memory is %+v, want growth", r.memory)
	}
	if len(r.held) != len(footprints) {
		t.Errorf("got %d footprints, want %d", len(r.held), len(footprints))
	}
	for _, result := range r.held {
		if len(result.kib) != len(r.fastSubjects()) {
			t.Errorf("%s: got %v, want a figure for each of %v", result.name, result.kib, r.fastSubjects())
		}
	}
	if len(r.peaks) != len(floods) || slices.Min(r.peaks) <= r.memory.before {
		t.Errorf("the peaks are %v, want one for each flood, above %d", r.peaks, r.memory.before)
	}
}

func TestAShortOrMissingReplyFailsTheSample(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"missing": os.Remove,
		"short":   func(path string) error { return os.Truncate(path, gauge.ReplyBytes-1) },
	} {
		t.Run(name, func(t *testing.T) {
			s, err := newSite(shortPlan(t))
			if err != nil {
				t.Fatal(err)
			}
			defer s.close()
			backend, err := s.startBackend(h2c, small)
			if err := cmp.Or(err, spoil(filepath.Join(s.dir, small.name))); err != nil {
				t.Fatal(err)
			}
			_, sent := s.send(workloads[0], minRequests, backend.address)
			_, paced := s.pace(backend.address, 10_000, multiplexed.Connections)
			for client, err := range map[string]error{"h2load": sent, "the pacer": paced} {
				if err == nil || !strings.Contains(err.Error(), "not every request succeeded") {
					t.Errorf("%s gave %v, want it to notice", client, err)
				}
			}
		})
	}
}

func TestEachRowCanBeSelectedAlone(t *testing.T) {
	names := []string{idleStreams}
	for _, w := range workloads {
		names = append(names, w.name)
	}
	for _, f := range footprints {
		names = append(names, f.name)
	}
	for _, f := range floods {
		names = append(names, f.name)
	}
	for _, name := range names {
		p, err := parseFlags([]string{"-only", "^" + regexp.QuoteMeta(name) + "$"})
		if rows := len(p.workloads) + len(p.footprints) + len(p.floods) + min(p.streams, 1); err != nil || rows != 1 {
			t.Errorf("%s: got %d rows and %v, want one", name, rows, err)
		}
	}
	if _, err := parseFlags([]string{"-only", "no such row"}); err == nil || !strings.Contains(err.Error(), idleStreams) {
		t.Errorf("got %v, want an error that lists the rows", err)
	}
}

func TestAReconnectingLoadOpensAConnectionForEachRequest(t *testing.T) {
	s, err := newSite(shortPlan(t))
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	var opened atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeSmall(w) }))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	w := workload{wire: both(http1), load: separate, reply: small, clientPattern: reconnects}
	if _, err := s.send(w, minRequests, server.Listener.Addr().(*net.TCPAddr).AddrPort()); err != nil {
		t.Fatal(err)
	}
	if got := opened.Load(); got != minRequests {
		t.Errorf("%d requests took %d connections", minRequests, got)
	}
}

func TestEveryMissingProgramIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := plan{lbd: "bin/lbd", workloads: workloads}.run()
	for _, want := range []string{"make build", "haproxy", "nghttp2-client", "nghttp2-server"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error does not mention %q: %v", want, err)
		}
	}
}
