package pool_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

func (r *rig) expect(t *testing.T, want string) {
	t.Helper()
	if got := r.states(); got != want {
		t.Fatalf("at %v: states are %q, want %q", r.now.Sub(epoch), got, want)
	}
}

func TestProbesDecideStates(t *testing.T) {
	for _, tc := range []struct{ name, rounds, want string }{
		{"the first pass ever is enough", "PP", "ready ready"},
		{"also after failures", "PR PF PP", "ready ready"},
		{"a newcomer takes nothing before a pass", "P.", "ready draining"},
		{"first bytes are no pass", "P~", "ready draining"},
		{"one failing answer drains", "PP PF", "ready draining"},
		{"a refusal drains", "PP PR", "ready draining"},
		{"a broken answer drains", "PP PB", "ready draining"},
		{"a probe that times out drains", "PP PS", "ready draining"},
		{"one pass is short of rise", "PP PF PP", "ready draining"},
		{"two passes rise", "PP PF PP PP", "ready ready"},
		{"passes must be in a row", "PP PF PP PF PP", "ready draining"},

		{"silence short of downAfter", "PP P.*5", "ready ready"},
		{"silence for downAfter", "PP P.*6", "ready down"},
		{"unreachable is silence", "PP PS*6", "ready down"},
		{"a newcomer can be down", "P.*7", "ready down"},
		{"refusals are answers", "PP PR*10", "ready draining"},
		{"any byte is an answer", "PP P~*10", "ready ready"},
		{"a refusing neighbour is a witness", "PP R.*6", "draining down"},
		{"a byte ends down", "PP P.*6 P~", "ready draining"},
		{"down needs rise too", "PP P.*6 PP", "ready draining"},
		{"down rises", "PP P.*6 PP PP", "ready ready"},
		{"a lone backend that cannot be reached is never down", "P S*60", "open"},
		{"a frozen one has the drain timeout to recover", "P I*20", "open"},
		{"and is then down", "P I*21", "down"},
		{"also once its listen queue is full", "P I S*20", "down"},
		{"until it answers", "P I*30 P P", "ready"},
		{"an answer restarts that time", "P I*15 F I*15", "open"},
		{"but not one that never passed a probe", "I*60", "open"},
		{"a whole pool can freeze", "PP II*21", "down down"},
		{"total silence downs nobody", "PP SS*60", "open open"},
		{"total silence that starts unevenly", "PP P.*4 ..*10", "ready ready"},
		{"the clock restarts after total silence", "PP ..*10 P.*6", "ready ready"},
		{"and then runs its length", "PP ..*10 P.*7", "ready down"},
		{"one lost probe of the witness restarts nothing", "PP P. .. P.*4", "ready down"},
		{"total silence revives nobody", "PP P.*6 SS*10", "open down"},

		{"an unsent probe drains and downs nobody", "PP PU*30", "ready ready"},
		{"nor does it make one ready", "PP PF PU*5", "ready draining"},
		{"the clock restarts after it", "PP P.*4 PU P.*4", "ready ready"},
		{"no drain expires on an old verdict", "PP PF PU*30", "ready draining"},
		{"but on a new one", "PP PF PU*30 PF", "ready expired"},

		{"all failing fails open", "PPP FFF", "open open open"},
		{"never to one that refuses", "PPP FRB", "open draining open"},
		{"never to one shutting down", "PPP FXF", "open draining open"},
		{"even with nobody left", "PP XR", "draining draining"},
		{"even once it stops answering properly", "PP XR BR SR", "draining draining"},
		{"but to its successor", "PP XR RR FR", "open draining"},
		{"to one that is rising", "PP RR PR", "open draining"},
		{"to the answering before the silent", "PP FS", "open draining"},
		{"to the silent before nobody", "PP RS", "draining open"},
		{"unless it refused before", "PP RP SS", "draining open"},
		{"to newcomers", "..", "open open"},
		{"only until one is ready", "PP FF PF PF", "ready draining"},

		{"the drain clock runs", "PP PF*20", "ready draining"},
		{"and runs out", "PP PF*21", "ready expired"},
		{"but not on one that is rising", "PP PF*19 PP P.", "ready draining"},
		{"until it fails again", "PP PF*19 PP P. PF", "ready expired"},
		{"a change of reason does not restart it", "PP PX*10 PR*11", "ready expired"},
		{"being ready does", "PP PF*15 PP PP PF*20", "ready draining"},
		{"it stands during fail-open", "PP PF*10 FF*60 PF PF*10", "ready draining"},
		{"and then goes on", "PP PF*10 FF*60 PF PF*11", "ready expired"},
		{"it runs for those not in use", "PP FX*21", "open expired"},
		{"fail-open takes an expired backend", "PP PF*30 FF", "open open"},
		{"whose new connections get a whole drain", "PP PF*30 FF PF PF*20", "ready draining"},
		{"an expired backend can rise", "PP PF*30 PP PP", "ready ready"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(len(strings.Fields(tc.want)))
			r.play(tc.rounds)
			r.expect(t, tc.want)
		})
	}
}

func TestReasons(t *testing.T) {
	r := newRig(7)
	r.members[4].Weight = 0
	r.members[5].Removed = true
	r.play("PPPPPP PPP.PP*5 PPF.PP PFP.PP")
	r.add(nil)
	r.decide()
	for i, want := range []string{
		"probes pass", "bad", "passed 1 of 2 probes", "no answer to any probe for 6s",
		"weight 0", "removed from the config", "no answer to any probe for 6s", "awaiting its first probe",
	} {
		if got := r.snapshot.Backends[i].Reason; got != want {
			t.Errorf("backend %d: reason %q, want %q", i, got, want)
		}
	}
}

func TestOvertakenVerdictsAreIgnored(t *testing.T) {
	r := newRig(2)
	r.play("PP PP PP")
	r.decide(r.probe(1, pool.Failed, 2*time.Second))
	r.expect(t, "ready ready")

	r.play("PF")
	r.decide(r.probe(1, pool.Passed, 2*time.Second), r.probe(1, pool.Passed, time.Second))
	r.expect(t, "ready draining")
}

func TestOvertakenVerdictsAreStillAnswers(t *testing.T) {
	r := newRig(2)
	r.play("PP PS*5")
	r.decide(r.probe(1, pool.Passed, 3*time.Second))
	r.play("PS*5")
	r.expect(t, "ready draining")
}

func TestAPauseIsNoEvidence(t *testing.T) {
	for _, pause := range []time.Duration{1500 * time.Millisecond, time.Minute} {
		r := newRig(2)
		r.play("PP P.*5")
		r.now = r.now.Add(pause)
		r.decide(r.probe(0, pool.Broken, pause), r.probe(1, pool.Silent, pause))
		r.play("P.*5")
		r.expect(t, "ready ready")
		r.play("P.*2")
		r.expect(t, "ready down")
	}
}

func TestAShorterIntervalRestartsSilence(t *testing.T) {
	r := newRig(2)
	r.policy.Interval, r.policy.DownAfter = 10*time.Second, time.Minute
	r.play("PP")
	r.wait(8 * time.Second)
	r.decide(r.probe(0, pool.Passed, 0))
	r.policy = defaults
	r.play("P.")
	r.expect(t, "ready ready")
}

func TestPayloadKeepsABackendFromDown(t *testing.T) {
	r := newRig(2)
	r.play("PP")
	for range 10 {
		r.play("PS")
		r.members[1].LastPayload = r.now
	}
	r.play("PS*5")
	r.expect(t, "ready draining")
	r.play("PS")
	r.expect(t, "ready down")

	r.members[1].LastPayload = r.now.Add(pool.Tick)
	r.wait(pool.Tick)
	r.expect(t, "ready draining")
}

func TestWeightZeroDrains(t *testing.T) {
	r := newRig(2)
	r.play("PP")
	r.members[1].Weight = 0
	r.play("FP")
	r.expect(t, "open draining")
	r.play("FP*20")
	r.expect(t, "open expired")

	r.members[1].Weight = 3
	r.decide()
	r.expect(t, "draining ready")
	if got := r.snapshot.Backends[1].EffectiveWeight; got != 3*pool.WeightScale {
		t.Errorf("effective weight %d, want all of weight 3", got)
	}
}

func TestARemovedMemberFinishes(t *testing.T) {
	for _, tc := range []struct {
		name, rounds string
		connections  int
		want         bool
	}{
		{"idle for a moment", "PP", 0, false},
		{"idle for two seconds", "PP*2", 0, true},
		{"busy", "PP*20", 1, false},
		{"busy past drainTimeout", "PP*22", 1, true},
		{"frozen", "P.*8", 1, true},
	} {
		r := newRig(2)
		r.play("PP")
		r.members[1].Removed, r.members[1].Connections = true, tc.connections
		r.decide()
		r.play(tc.rounds)
		if got := r.snapshot.Backends[1].Finished; got != tc.want {
			t.Errorf("%s: finished is %v", tc.name, got)
		}
	}
}

func TestSlowStartRamps(t *testing.T) {
	r := newRig(1)
	r.policy.SlowStart, r.members[0].Weight = 20*time.Second, 2
	for _, step := range []struct {
		rounds string
		want   uint32
	}{{"P", 20}, {"P*5", 50}, {"P*10", 150}, {"P*5", 200}, {"P*5", 200}, {"R P P", 20}} {
		r.play(step.rounds)
		if got := r.snapshot.Backends[0].EffectiveWeight; got != step.want {
			t.Errorf("at %v: weight %d, want %d", r.now.Sub(epoch), got, step.want)
		}
	}
}

func TestWithoutProbesAllAreReady(t *testing.T) {
	r := newRig(2)
	r.policy.Interval, r.policy.DownAfter = 0, 0
	r.wait(time.Minute)
	r.expect(t, "ready ready")
	if !r.snapshot.Probed() {
		t.Error("the pool awaits probes that will never come")
	}
}

func TestProbedAwaitsEveryVerdict(t *testing.T) {
	r := newRig(2)
	if r.play("P~"); r.snapshot.Probed() {
		t.Error("probed with a verdict missing")
	}
	if r.play("PS"); !r.snapshot.Probed() {
		t.Error("not probed with every verdict in")
	}
}

func TestAdoption(t *testing.T) {
	for _, tc := range []struct{ name, before, after, want string }{
		{"states stand without evidence", "PPP PF.*6", "", "ready draining down"},
		{"so does fail-open", "PPP FFX", "", "open open draining"},
		{"while its probes come in", "PPP FFX", "F..", "open open draining"},
		{"downtime is not silence", "PP", "P.*5", "ready ready"},
		{"evidence changes them", "PP", "PF", "ready draining"},
		{"a known backend needs rise", "PP PF", "PP", "ready draining"},
		{"one that never passed does not", "PF", "PP", "ready ready"},
		{"the drain clock ran on", "PP PF*6", "PF*5", "ready expired"},
		{"and no faster", "PP PF*6", "PF*4", "ready draining"},
		{"a standing clock stood", "PP PF*15 FF", "PF PF*5", "ready draining"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(len(strings.Fields(tc.want)))
			r.play(tc.before)
			r.restart(10 * time.Second)
			r.play(tc.after)
			r.expect(t, tc.want)
		})
	}
}

func TestAClockThatRanOutUnwatchedAwaitsAFailure(t *testing.T) {
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			r := newRig(2)
			r.play("PP PF")
			interrupt(r, time.Minute)
			r.play("P~ PP")
			r.expect(t, "ready draining")
			r.play("PF")
			r.expect(t, "ready expired")
			r.play("PP")
			r.expect(t, "ready expired")
		})
	}
}

func TestAFailureFromBeforeAPauseResetsNothing(t *testing.T) {
	r := newRig(2)
	r.play("PP PF")
	r.now = r.now.Add(time.Minute)
	r.decide(r.probe(1, pool.Failed, time.Minute))
	r.expect(t, "ready draining")
}

func TestALargePoolKeepsItsBackendsApart(t *testing.T) {
	r := newRig(100)
	r.play(strings.Repeat("PF", 50))
	slices.Reverse(r.members)
	r.decide()
	if got, want := r.states()+" ", strings.Repeat("draining ready ", 50); got != want {
		t.Errorf("states are %q, want %q", got, want)
	}
}

func TestASlowVerdictReplacesAnUnsentProbe(t *testing.T) {
	r := newRig(1)
	r.decide()
	r.wait(time.Second)
	r.decide(r.probe(0, pool.Unsent, 0))
	r.decide(r.probe(0, pool.Passed, time.Millisecond))
	if b := r.snapshot.Backends[0]; b.State != pool.Ready {
		t.Errorf("the backend is %s: %s", b.State, b.Reason)
	}
}

func TestALongDrainTimeoutDoesNotKeepClientsOnAFrozenPool(t *testing.T) {
	r := newRig(2)
	r.policy.DrainTimeout = 5 * time.Minute
	r.play("PP II*30")
	r.expect(t, "open open")
	r.play("II")
	r.expect(t, "down down")
}
