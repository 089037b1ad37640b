package main

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestLBDIsMeasured(t *testing.T) {
	args := strings.Fields("-only lbd -routes 20 -samples 1 -changes 16 -rest 0 -lbd")
	p, err := parseFlags(append(args, cmp.Or(os.Getenv("LBD"), "../../../bin/lbd")))
	if err != nil {
		t.Fatal(err)
	}
	if err := p.checkMachine(); err != nil {
		labtest.Skip(t, err.Error())
	}
	r, err := p.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	got := r.results[0]
	if len(got.alone.took) != 1 || len(got.withService.took) != 1 || got.load.requests == 0 || got.loaded.resident == 0 || got.emptied[1].anonymous == 0 || got.maps.resident == 0 || got.maps.all < got.maps.resident {
		t.Errorf("%+v lacks a figure", got)
	}
	if text := r.String(); !strings.Contains(text, "| Failed requests during 16 changes | 0 of ") {
		t.Errorf("requests failed, or the report does not say:\n%s", text)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-routes 3":      "-routes must be at least 16",
		"-only nginx":    `no balancer "nginx"`,
		"-changes 0":     "must be above 0",
		"-samples 40000": "no room",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
}
