package readiness

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/healthcheck"
	"github.com/lbd/lbd/internal/pool"
)

// defaultLag is the PathEvidence.Lag of the default health settings.
const defaultLag = 7 * time.Second

// pathSpan is evidence that lasts for a time, and the state at its end.
type pathSpan struct {
	reach  healthcheck.Reach
	peer   bool
	length time.Duration
	want   pathState
}

func TestOnlyANodeThatAloneReachesNoBackendIsCutOff(t *testing.T) {
	const reachSome, reachNone, reachUnknown = healthcheck.ReachSome, healthcheck.ReachNone, healthcheck.ReachUnknown
	const short, long = defaultLag - pool.Tick, defaultLag + pool.Tick
	healthy, cut := pathSpan{reachSome, true, time.Minute, pathFine}, pathSpan{reachNone, true, long, pathCutOff}
	for name, spans := range map[string][]pathSpan{
		"it reaches a backend again": {healthy, cut, {reachNone, true, time.Hour, pathCutOff}, {reachSome, true, pool.Tick, pathFine}},
		"no peer serves":             {healthy, {reachNone, false, time.Hour, pathFine}},
		"all backends fail and return, and the peer notices first only the second time": {
			healthy, {reachNone, true, short, pathFine}, {reachNone, false, time.Hour, pathFine}, {reachNone, true, short, pathFine}, healthy,
		},
		"one probe in a while gets through": {healthy, {reachNone, true, short, pathFine}, {reachSome, true, pool.Tick, pathFine}, {reachNone, true, short, pathFine}},
		"the peer hands over":               {healthy, cut, {reachNone, false, peerGrace - pool.Tick, pathCutOff}, {reachNone, true, pool.Tick, pathCutOff}},
		"the peer stops serving":            {healthy, cut, {reachNone, false, peerGrace, pathFine}},
		"a reload adds a backend":           {healthy, cut, {reachUnknown, true, short, pathCutOff}, {reachNone, true, pool.Tick, pathCutOff}},
		"it can no longer probe":            {healthy, cut, {reachUnknown, true, long, pathFine}},
		"it never could probe":              {healthy, {reachUnknown, true, time.Hour, pathFine}},
		"it starts cut off":                 {{reachUnknown, true, 2 * time.Second, pathUnproven}, {reachNone, true, 4 * time.Second, pathUnproven}, cut},
		"it starts, and then reaches one":   {{reachUnknown, true, time.Second, pathUnproven}, {reachSome, true, pool.Tick, pathFine}},
		"it starts as all backends fail":    {{reachNone, true, short, pathUnproven}, {reachNone, false, pool.Tick, pathFine}},
		"it starts, and cannot probe":       {{reachUnknown, true, short, pathUnproven}, {reachUnknown, true, time.Second, pathFine}},
	} {
		t.Run(name, func(t *testing.T) {
			var d cutOffDetector
			now, starting := time.Now(), true
			for i, span := range spans {
				before := d.state
				for end := now.Add(span.length); now.Before(end); now, starting = now.Add(pool.Tick), false {
					e := PathEvidence{Reach: span.reach, Lag: defaultLag}
					if span.peer {
						e.Peer = netip.MustParseAddrPort("203.0.113.77:9181")
					}
					if d.observe(e, starting, now); d.state != before && d.state != span.want {
						t.Fatalf("span %d passed through state %d", i+1, d.state)
					}
				}
				if d.state != span.want {
					t.Fatalf("span %d ended in state %d, want %d", i+1, d.state, span.want)
				}
			}
		})
	}
}
