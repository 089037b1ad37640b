package test

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

func canaryRoute(weight int) string {
	return fmt.Sprintf("{name: split, canary: {pool: canary, weight: %d}}", weight)
}

const retryRoute = "{name: retry, path: /fail, retry: {attempts: 1, codes: [500], backoff: 1ms}}"

// fiveRetries is a budget that a test can spend for good.
const fiveRetries = "retryConstraint: {budget: {percent: 0}, minRetryRate: {count: 5, interval: 1h}}"

func routesAt(weight int) string { return "routes: [" + retryRoute + ", " + canaryRoute(weight) + "]" }

func TestCanaryWeightChangesUnderLoadAndNothingIsLost(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7(routesAt(0)), withCanary, withPoolLine(fiveRetries))
	conn := r.connect(caller{})
	stream := conn.openStream(t)
	// A retry that the budget allows fails again, and one that it denies gives 503.
	expectFailure := func(want int) {
		t.Helper()
		got, err := conn.call(http.MethodGet, "/fail", "")
		check(t, err)
		if got.status != want {
			t.Fatalf("a failing request got %d, want %d", got.status, want)
		}
	}
	for range 5 {
		expectFailure(http.StatusInternalServerError)
	}
	expectFailure(http.StatusServiceUnavailable)

	const samples = 400
	load := r.underLoad(func() {
		// Each range is five standard deviations either way.
		for _, step := range []struct{ weight, least, most int }{{20, 40, 120}, {100, samples, samples}, {50, 150, 250}, {0, 0, 0}} {
			r.config.l7 = []string{routesAt(step.weight)}
			r.reload()
			diverted := 0
			for range samples {
				if conn.mustPost(t).backend == "b3" {
					diverted++
				}
			}
			t.Logf("at weight %d the canary took %d of %d requests", step.weight, diverted, samples)
			if diverted < step.least || diverted > step.most {
				t.Errorf("want from %d to %d", step.least, step.most)
			}
		}
	})
	t.Logf("meanwhile %d requests succeeded", load.total())

	expectFailure(http.StatusServiceUnavailable)
	check(t, stream.finish())
	if got := r.metrics().sum("lbd_l7_goaways_total"); got != 0 {
		t.Errorf("the reloads cost %v GOAWAYs", got)
	}
}

// A pool's only backend is never down, so only its drain clock can free these requests.
func TestAFrozenCanaryIsDrainedAndNotFailedOpen(t *testing.T) {
	t.Parallel()
	const drainTimeout = 5 * time.Second
	r, backends := serving(t, usualMode, withL7("routes: ["+canaryRoute(50)+"]"), withCanary, withPoolKey("drainTimeout", drainTimeout))
	conn := r.connect(caller{})
	stream := conn.openStreamTo(t, "b3")

	frozen := time.Now()
	backends[2].freeze()
	streams{stream}.expectResets(t, frozen, drainTimeout, drainTimeout+patience)
	for _, p := range r.status().Pools {
		if p.FailOpen {
			t.Errorf("the pool %s fails open", p.Name)
		}
	}
}
