package main

import (
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/fleet"
)

func TestTheTableGivesEachFigureItsColumn(t *testing.T) {
	got := plan{settle: time.Minute, goAwayChance: 0.001}.table([]result{{
		row:      row{sigstop, haproxy},
		requests: fleet.Load{600, 400, 0},
		watches:  fleet.Load{45, 45, 0},
		report: fleet.Report{
			Failed:       []fleet.Failure{{Surfaced: true}, {}, {}},
			Deferred:     make([]fleet.Deferral, 4),
			Broken:       make([]fleet.WatchEnd, 5),
			Ended:        make([]fleet.WatchEnd, 99),
			Relists:      make([]fleet.Relist, 6),
			LongestStall: 44120 * time.Millisecond,
			Events:       100,
			WrongEvents:  make([]error, 2),
		},
	}, {
		row:     row{goAwayRoll, l4Maglev},
		watches: fleet.Load{2, 2, 2},
		report:  fleet.Report{Events: 11},
	}})
	for _, want := range []string{
		"| SIGSTOP | HAProxy, TCP mode | 3 (1) | 4 | 5 | 6 | 44.12 s | 1.80 (60/40/0%) | 1.50 (50/50/0%) |\n",
		"| Roll, `--goaway-chance=0.001` | lbd L4, maglev | 0 | 0 | 0 | 0 | 0.00 s | no load | 1.00 (33/33/33%) |\n",
		"111 events; 2 were missed or repeated",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the table lacks %q:\n%s", want, got)
		}
	}
}
