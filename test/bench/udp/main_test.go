package main

import (
	"cmp"
	"os"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestAShortRunLosesNothing(t *testing.T) {
	labtest.NeedRoot(t)
	for _, hook := range []string{"userspace", "xdp"} {
		t.Run(hook, func(t *testing.T) {
			p, err := parseFlags([]string{"-hook", hook, "-rate=200", "-length=500ms", "-sessions=10", "-lbd", cmp.Or(os.Getenv("LBD"), "../../../bin/lbd")})
			if err != nil {
				t.Fatal(err)
			}
			if r, err := p.run(t.Context()); err != nil || r.sent != 100 || r.lost != 0 || r.survivors != 10 {
				t.Errorf("got %v and\n%v", err, r)
			}
		})
	}
}
