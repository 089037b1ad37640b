package pool_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

var (
	source     = netip.MustParseAddr("192.0.2.200")
	viaSource  = pool.Path{Sources: []netip.Addr{source}}
	fromNode   = pool.Path{}
	indirectly = pool.Path{Sources: viaSource.Sources, Indirect: true}
)

// playSources is [rig.play] for the first member. In each round the node's own address
// probes first, and the source a moment later. It returns every reason that it saw.
func (r *rig) playSources(rounds string) (reasons string) {
	for round := range strings.FieldsSeq(rounds) {
		letters, count, _ := strings.Cut(round, "*")
		times := 1
		_, _ = fmt.Sscan(count, &times)
		for range times {
			for i, from := range []netip.Addr{{}, source} {
				r.wait([]time.Duration{r.policy.Interval - pool.Tick, pool.Tick}[i])
				if letters[i] != '.' {
					p := r.probe(0, outcomes[rune(letters[i])], 0)
					p.Source = from
					r.decide(p)
				}
				reasons += r.snapshot.Backends[0].Reason + "\n"
			}
		}
	}
	return reasons
}

func TestProbesFromASource(t *testing.T) {
	const blamesSource = "probes from source 192.0.2.200 fail (bad), but pass from the node's own address"
	only, both := []pool.Path{viaSource}, []pool.Path{viaSource, fromNode}
	for name, c := range map[string]struct {
		paths                 []pool.Path
		rounds, state, reason string
	}{
		"both pass":               {only, "PP", "ready", "probes pass"},
		"no verdict from it yet":  {only, "P.*3", "open", "awaiting a probe from source 192.0.2.200"},
		"dropped":                 {only, "PP PS*2", "draining", blamesSource},
		"rejected":                {only, "PP PR*2", "draining", blamesSource},
		"answered badly":          {only, "PP PF*2", "open", blamesSource},
		"dropped, and unready":    {only, "FS*3", "draining", "probes from source 192.0.2.200 fail (bad), but are answered from the node's own address (bad)"},
		"dropped, and then dead":  {only, "PS*3 RS", "draining", "bad"},
		"another user is served":  {both, "PS*30", "open", blamesSource},
		"another port is probed":  {[]pool.Path{indirectly}, "PS*30", "open", blamesSource},
		"admitted again":          {only, "PP PS*3 PP", "open", "passed 1 of 2 probes from source 192.0.2.200"},
		"admitted for long":       {only, "PP PS*3 PP*2", "ready", "probes pass"},
		"no probe can be made":    {only, "PU", "ready", "probes pass"},
		"the node is dropped":     {only, "SP*30", "ready", "probes from the node's own address fail (bad), but pass from source 192.0.2.200"},
		"and somebody needs that": {both, "SP*30", "open", "probes from the node's own address fail (bad), but pass from source 192.0.2.200"},
		"it is shutting down":     {only, "PP X.", "draining", "bad"},
	} {
		r := newRig(1)
		r.members[0].Paths = c.paths
		r.playSources(c.rounds)
		if got := r.snapshot.Backends[0].Reason; r.states() != c.state || got != c.reason {
			t.Errorf("%s: it is %s (%s), want %s (%s)", name, r.states(), got, c.state, c.reason)
		}
	}
}

func TestARestartOfTheBackendBlamesNoAddress(t *testing.T) {
	for _, rounds := range []string{"PR RR*3 RP PP*2", "RR*3 PP*2", "PS SS*3 SP PP*2", "PX XX RR FF FP PP*2"} {
		r := newRig(1)
		r.members[0].Paths = []pool.Path{viaSource, fromNode}
		r.playSources("PP*3")
		if reasons := r.playSources(rounds); strings.Contains(reasons, "from") || r.states() != "ready" {
			t.Errorf("%s: it ends %s, after the reasons\n%s", rounds, r.states(), reasons)
		}
	}
}

func TestADroppedSourceDoesNotDelayReadiness(t *testing.T) {
	r := newRig(1)
	r.members[0].Paths = []pool.Path{viaSource}
	r.decide(r.probe(0, pool.Passed, 0))
	if r.snapshot.Probed() {
		t.Error("it counts as probed before the source could have a verdict")
	}
	if r.wait(time.Second); !r.snapshot.Probed() {
		t.Error("it still awaits the source")
	}
}

func TestClientsConfirmABlockedSourceOnAnIndirectPathForAWhile(t *testing.T) {
	r := newRig(1)
	r.members[0].Paths = []pool.Path{indirectly}
	r.playSources("PS*3")
	r.members[0].LastUnanswered = r.now
	if r.playSources("PS*25"); r.snapshot.FailOpen || r.snapshot.Backends[0].ExpiredOn(indirectly) {
		t.Errorf("after an unanswered SYN it is %+v, want it unused and its connections kept", r.snapshot.Backends[0])
	}
	if r.playSources("PS*6"); !r.snapshot.FailOpen {
		t.Error("one unanswered SYN holds it out for good")
	}
}
