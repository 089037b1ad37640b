package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
	p, err := parseFlags([]string{"-lbd", cmp.Or(os.Getenv("LBD"), "../../bin/lbd"), "-rounds", "1", "-requests", "256", "-streams", "2100"})
	if err != nil {
		t.Fatal(err)
	}
	if err := p.checkPrograms(); err != nil {
		labtest.Skip(t, err.Error())
	}
	return p
}

func TestEveryProxyIsMeasuredUnderEveryLoad(t *testing.T) {
	r, err := shortPlan(t).run()
	if err != nil {
		t.Fatal(err)
	}
	if len(r.results) != len(works) {
		t.Errorf("got %d results, want %d", len(r.results), len(works))
	}
	for _, result := range r.results {
		for _, sub := range r.subjects {
			if top := result.top[sub]; result.metric == pacedLatency && top < result.pace() || result.metric == latencyAmidHandshakes && sub.slow() {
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
			backend, err := s.startBackend(cleartext, small)
			if err := cmp.Or(err, spoil(filepath.Join(s.dir, small.name))); err != nil {
				t.Fatal(err)
			}
			_, sent := s.send(works[0], minRequests, backend.address)
			_, paced := s.pace(backend.address, 10_000, multiplexed.Connections)
			for client, err := range map[string]error{"h2load": sent, "the pacer": paced} {
				if err == nil || !strings.Contains(err.Error(), "not every request succeeded") {
					t.Errorf("%s gave %v, want it to notice", client, err)
				}
			}
		})
	}
}

func TestEveryMissingProgramIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := plan{lbd: "bin/lbd", rounds: 1}.run()
	for _, want := range []string{"make build", "haproxy", "nghttp2-client", "nghttp2-server"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error does not mention %q: %v", want, err)
		}
	}
}
