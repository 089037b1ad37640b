package main

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestEveryChangeReachesTheMaps(t *testing.T) {
	labtest.NeedRoot(t)
	if _, err := exec.LookPath("haproxy"); err != nil {
		labtest.Skip(t, err.Error())
	}
	args := strings.Fields("-services 3 -changes 2 -interval 200ms -idle 10ms -lbd")
	p, err := parseFlags(append(args, cmp.Or(os.Getenv("LBD"), "../../../bin/lbd")))
	if err != nil {
		t.Fatal(err)
	}
	r, err := p.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range changes {
		if got := r.delays[c.name]; len(got) != 2 || min(got[0], got[1]) <= 0 {
			t.Errorf("%s: got %v, want two delays", c.name, got)
		}
	}
}

func TestReportShowsTheDelaysAndTheCostOfAProbe(t *testing.T) {
	const ms = time.Millisecond
	text := (&report{lbdCost: probeCost{0.25, 5000, 200 << 20}, delays: map[string][]time.Duration{
		changes[0].name: {60 * ms, ms, 2 * ms}, changes[1].name: {40 * ms}, changes[2].name: {90 * ms},
	}}).String()
	for _, want := range []string{"| 1.0 | 2.0 | 60.0 |\n", "| lbd | 5000 | 0.25 | 50 | 200 |\n"} {
		if !strings.Contains(text, want) {
			t.Errorf("the report lacks %q:\n%s", want, text)
		}
	}
}
