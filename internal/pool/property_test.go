package pool_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lbd/lbd/internal/pool"
)

// history is the test's own account of what each member has shown.
type history struct {
	*rig
	heard  []time.Time
	passed []bool
	latest []pool.Probe // the verdict that started last
}

func drawHistory(t *rapid.T) *history {
	n := rapid.IntRange(1, 4).Draw(t, "members")
	h := &history{rig: newRig(n), heard: make([]time.Time, n), passed: make([]bool, n), latest: make([]pool.Probe, n)}
	h.policy.Rise = rapid.IntRange(1, 3).Draw(t, "rise")
	h.policy.DownAfter = time.Duration(rapid.IntRange(2, 6).Draw(t, "downAfter")) * time.Second
	h.policy.DrainTimeout = 5 * time.Second
	h.policy.SlowStart = time.Duration(rapid.IntRange(0, 5).Draw(t, "slowStart")) * time.Second
	h.decide()
	return h
}

// step makes one random thing happen, and returns the reports that it gave.
func (h *history) step(t *rapid.T) []pool.Probe {
	h.now = h.now.Add(time.Duration(rapid.IntRange(1, 1100).Draw(t, "ms")) * time.Millisecond)
	i := rapid.IntRange(0, len(h.members)-1).Draw(t, "member")
	switch rapid.IntRange(0, 14).Draw(t, "event") {
	case 13:
		h.members[i].DrainRequest = rapid.SampledFrom([]string{"", "", "asked"}).Draw(t, "request")
	case 14:
		h.members[i].Listing = rapid.SampledFrom([]pool.Listing{"", pool.ListedReady, pool.ListedUnready, pool.ListedTerminating}).Draw(t, "listing")
	case 10:
		h.members[i].Weight = rapid.Uint32Range(0, 3).Draw(t, "weight")
	case 11:
		h.members[i].Removed = !h.members[i].Removed
	case 12:
		h.members[i].LastPayload = h.now
	default:
		outcome := rapid.SampledFrom(slices.Sorted(maps.Values(outcomes))).Draw(t, "outcome")
		p := h.probe(i, outcome, time.Duration(rapid.IntRange(0, 2000).Draw(t, "age"))*time.Millisecond)
		if outcome == pool.Unsent && !h.latest[i].Started.IsZero() {
			return []pool.Probe{p}
		}
		if outcome != pool.Silent && outcome != pool.Unsent {
			h.heard[i] = h.now
		}
		h.passed[i] = h.passed[i] || outcome == pool.Passed
		if outcome != pool.Pending && !p.Started.Before(h.latest[i].Started) {
			h.latest[i] = p
		}
		return []pool.Probe{p}
	}
	return nil
}

// heldOut reports whether a member must drain, whatever its probes say.
func heldOut(m pool.Member) bool {
	return m.Removed || m.Weight == 0 || m.DrainRequest != "" || m.Listing == pool.ListedUnready || m.Listing == pool.ListedTerminating
}

// eachDecision calls check after every step of random histories.
func eachDecision(t *testing.T, check func(t *rapid.T, h *history, before pool.Snapshot, probes []pool.Probe)) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		for range 150 {
			before, probes := h.snapshot, h.step(t)
			h.decide(probes...)
			check(t, h, before, probes)
		}
	})
}

func TestOnlyTheFitGetWork(t *testing.T) {
	eachDecision(t, func(t *rapid.T, h *history, _ pool.Snapshot, _ []pool.Probe) {
		anyReady := slices.ContainsFunc(h.snapshot.Backends, func(b pool.Backend) bool { return b.State == pool.Ready })
		for i, b := range h.snapshot.Backends {
			last, working := h.latest[i].Outcome, b.EffectiveWeight > 0
			unfit := heldOut(h.members[i]) || b.State == pool.Down || b.Expired || last == pool.ShuttingDown || last == pool.Refused
			switch {
			case b.Reason == "":
				t.Fatalf("no reason: %+v", b)
			case working && unfit:
				t.Fatalf("work for an unfit backend: %+v", b)
			case working != (b.State == pool.Ready || b.FailOpen), b.EffectiveWeight > b.Weight*pool.WeightScale:
				t.Fatalf("the weight does not follow the state: %+v", b)
			case b.State == pool.Ready && (!h.passed[i] || last == pool.Failed):
				t.Fatalf("ready without a pass: %+v", b)
			case b.Leaving && (working || b.State != pool.Draining):
				t.Fatalf("leaving, but not draining: %+v", b)
			case b.FailOpen && anyReady:
				t.Fatalf("failing open beside a ready backend: %+v", b)
			case !anyReady && !unfit && last == pool.Failed && !h.snapshot.FailOpen:
				t.Fatalf("nobody serves, although this one could: %+v", b)
			}
		}
	})
}

func TestResetsNeedEvidence(t *testing.T) {
	eachDecision(t, func(t *rapid.T, h *history, before pool.Snapshot, _ []pool.Probe) {
		for i, b := range h.snapshot.Backends {
			if b.Expired && (b.State != pool.Draining || h.now.Sub(b.Since) < h.policy.DrainTimeout) {
				t.Fatalf("expired early: %+v", b)
			}
			if b.State != pool.Down {
				continue
			}
			if h.now.Sub(h.heard[i]) < h.policy.DownAfter || h.now.Sub(h.members[i].LastPayload) < h.policy.DownAfter {
				t.Fatalf("down despite a sign of life: %+v", b)
			}
			witnessed := slices.ContainsFunc(h.heard, func(at time.Time) bool { return h.now.Sub(at) < h.policy.DownAfter })
			if before.Backends[i].State != pool.Down && !witnessed {
				t.Fatalf("went down in total silence: %+v", b)
			}
		}
	})
}

func TestDecideIsPure(t *testing.T) {
	eachDecision(t, func(t *rapid.T, h *history, before pool.Snapshot, probes []pool.Probe) {
		kept := slices.Clone(before.Backends)
		again := pool.Decide(before, pool.Signals{Policy: h.policy, Members: h.members, Counted: h.now, Probes: probes}, h.now)
		if !reflect.DeepEqual(again, h.snapshot) || !reflect.DeepEqual(kept, before.Backends) {
			t.Fatal("Decide changed its input, or gave two answers")
		}
	})
}

// interruptions are the ways in which lbd misses some time.
var interruptions = map[string]func(*rig, time.Duration){"restart": (*rig).restart, "pause": (*rig).pause}

// eachInterruption calls check with a copy of the rig that has just missed up to
// four times drainTimeout, after every step of random histories.
func eachInterruption(t *testing.T, check func(t *rapid.T, before pool.Snapshot, next *rig)) {
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			eachDecision(t, func(t *rapid.T, h *history, _ pool.Snapshot, _ []pool.Probe) {
				next := *h.rig
				interrupt(&next, time.Duration(rapid.IntRange(1001, 20000).Draw(t, "missed"))*time.Millisecond)
				check(t, h.snapshot, &next)
			})
		})
	}
}

func TestAnInterruptionMovesNothing(t *testing.T) {
	eachInterruption(t, func(t *rapid.T, before pool.Snapshot, next *rig) {
		for i, b := range before.Backends {
			got := next.snapshot.Backends[i]
			ramped := next.policy.SlowStart > 0 && b.State == pool.Ready && got.EffectiveWeight > b.EffectiveWeight
			byConfig := heldOut(next.members[i])
			switch {
			case got.Record != b.Record, got.EffectiveWeight != b.EffectiveWeight && !ramped:
				t.Fatalf("came back as\n%+v, was\n%+v", got, b)
			case got.Expired && !b.Expired && !byConfig, got.Finished && !b.Finished:
				t.Fatalf("reset with no evidence: %+v", got)
			case byConfig && got.State == pool.Draining && got.Expired == next.now.Before(b.ResetAt):
				t.Fatalf("the drain clock did not run on: %+v", got)
			}
		}
	})
}

func TestWhatRecoversDuringAnInterruptionIsNotReset(t *testing.T) {
	eachInterruption(t, func(t *rapid.T, before pool.Snapshot, next *rig) {
		for range next.policy.Rise {
			next.play(strings.Repeat("P", len(next.members)))
			for i, b := range next.snapshot.Backends {
				if b.Expired && !before.Backends[i].Expired && !heldOut(next.members[i]) {
					t.Fatalf("reset although it passes: %+v", b)
				}
			}
		}
	})
}
