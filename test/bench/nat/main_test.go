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

func TestEveryPathIsMeasured(t *testing.T) {
	labtest.NeedRoot(t)
	for _, program := range []string{"haproxy", "nft"} {
		if _, err := exec.LookPath(program); err != nil {
			labtest.Skip(t, err.Error())
		}
	}
	args := strings.Fields("-rounds 1 -sample 10ms -connections 4 -lbd")
	p, err := parseFlags(append(args, cmp.Or(os.Getenv("LBD"), "../../../bin/lbd")))
	if err != nil {
		t.Fatal(err)
	}
	r, err := p.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for l := range loads {
		for p := range paths {
			if got := r.costs[l][p]; len(got) != 1 || got[0].processes <= 0 {
				t.Errorf("%v, %v: got %v, want one cost", p, l, got)
			}
		}
	}
}

func TestReportComparesWhatIsAddedWithinEachRound(t *testing.T) {
	var r report
	for l, added := range [loads][paths]int{{0, 1, 2, 4, 10, 8, 16, 16}, {0, 1, 6, 5, 20, 22, 44, 44}, {0, 1, 1, 1, 20, 5, 10, 10}} {
		for p := range paths {
			for _, base := range []int{10, 50, 20} {
				took := time.Duration(base+added[p]) * time.Microsecond
				r.costs[l][p] = append(r.costs[l][p], cost{took, took})
			}
		}
	}
	text := r.String()
	for _, want := range []string{
		"| lbd adds | 2.00 (2.00 to 2.00) | 6.00 (6.00 to 6.00) |",
		"| lbd ÷ HAProxy | 0.20 | 0.30 |",
		"| lbd ÷ nftables | 0.50 | 1.20 |",
		"| lbd's proxy ÷ HAProxy | 0.80 | 1.10 | 0.25 |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the report lacks %q:\n%s", want, text)
		}
	}
	r.costs[keptAlive][direct][0].machine += time.Millisecond
	if strings.Contains(text, "void") || !strings.Contains(r.String(), "void") {
		t.Errorf("only the second report should be void:\n%s\n%s", text, &r)
	}
}

func TestBusyTimeIsWhatIsNotIdleOrStolen(t *testing.T) {
	got, err := busyAfter(time.Second, "cpu  1 2 3 100 20 4 5 10 0 0\ncpu0 0\ncpu1 0\nintr 7\n")
	if want := 700 * time.Millisecond; err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestCountersMustMatchTheRun(t *testing.T) {
	before, done := counters{opened: 1, packets: 5}, tally{requests: 10, connections: 2}
	for want, after := range map[string]counters{
		"1 connections of 2": {opened: 2, packets: 25},
		"19 packets":         {opened: 3, packets: 24},
		"no_flow":            {opened: 3, packets: 25, drops: map[string]uint64{"no_flow": 1}},
	} {
		if err := after.check(before, done); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
