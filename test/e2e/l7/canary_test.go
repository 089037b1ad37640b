package l7

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

func canaryRoute(weight int) string {
	return fmt.Sprintf("{name: split, canary: {pool: canary, weight: %d}}", weight)
}

// fiveRetries is a budget that a test can spend for good.
const fiveRetries = "retryConstraint: {budget: {percent: 0}, minRetryRate: {count: 5, interval: 1h}}"

func routesAt(weight int) string {
	return "routes: [" + rig.RetryRoute + ", " + canaryRoute(weight) + "]"
}

func TestCanaryWeightChangesUnderLoadAndNothingIsLost(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7(routesAt(0)), rig.WithCanary, rig.WithPoolLine(fiveRetries))
	conn := r.Connect(rig.WebOptions{})
	stream := conn.OpenStream(t)
	// A retry that the budget allows fails again, and one that it denies gives 503.
	expectFailure := func(want int) {
		t.Helper()
		got, err := conn.Call(http.MethodGet, "/fail", "")
		rig.Check(t, err)
		if got.Status != want {
			t.Fatalf("a failing request got %d, want %d", got.Status, want)
		}
	}
	for range 5 {
		expectFailure(http.StatusInternalServerError)
	}
	expectFailure(http.StatusServiceUnavailable)

	const samples = 400
	load := r.UnderLoad(func() {
		// Each range is five standard deviations either way.
		for _, step := range []struct{ weight, least, most int }{{20, 40, 120}, {100, samples, samples}, {50, 150, 250}, {0, 0, 0}} {
			r.Config.L7 = []string{routesAt(step.weight)}
			r.Reload()
			diverted := 0
			for range samples {
				if conn.MustPost(t).Backend == "b3" {
					diverted++
				}
			}
			t.Logf("at weight %d the canary took %d of %d requests", step.weight, diverted, samples)
			if diverted < step.least || diverted > step.most {
				t.Errorf("want from %d to %d", step.least, step.most)
			}
		}
	})
	t.Logf("meanwhile %d requests succeeded", load.Total())

	expectFailure(http.StatusServiceUnavailable)
	rig.Check(t, stream.Finish())
	if got := r.Metrics().Sum("lbd_l7_goaways_total"); got != 0 {
		t.Errorf("the reloads cost %v GOAWAYs", got)
	}
}

// No other backend of the pool answers, so only the drain timeout can free these requests.
func TestAFrozenCanaryIsDrainedAndNotFailedOpen(t *testing.T) {
	rig.Parallel(t)
	const drainTimeout = 5 * time.Second
	r, backends := rig.Serving(t, rig.UsualMode, rig.WithL7("routes: ["+canaryRoute(50)+"]"), rig.WithCanary, rig.WithPoolKey("drainTimeout", drainTimeout))
	conn := r.Connect(rig.WebOptions{})
	stream := openStreamTo(t, conn, "b3")

	frozen := time.Now()
	backends[2].Freeze()
	rig.Streams{stream}.ExpectResets(t, frozen, drainTimeout, drainTimeout+rig.Patience)
	for _, p := range r.Status().Pools {
		if p.FailOpen {
			t.Errorf("the pool %s fails open", p.Name)
		}
	}
}
