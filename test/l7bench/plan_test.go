package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/gauge"
)

func TestMain(m *testing.M) {
	becomeReverseProxyIfAsked()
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
	for _, sub := range subjects {
		for _, l := range loads {
			if samples := r.samples[cell{sub, l}]; len(samples) != 1 || samples[0] <= 0 {
				t.Errorf("%s at %s: samples %v, want one cost", sub, l, samples)
			}
		}
	}
	if r.memory.before <= 0 || r.memory.after <= r.memory.before {
		t.Errorf("memory is %+v, want growth", r.memory)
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
			backend, err := s.startNghttpd()
			if err := cmp.Or(err, spoil(filepath.Join(s.dir, replyName))); err != nil {
				t.Fatal(err)
			}
			if err := s.send(multiplexed, minRequests, backend.address); err == nil || !strings.Contains(err.Error(), "not every request succeeded") {
				t.Errorf("send gave %v, want it to notice", err)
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
