package maps

import (
	"net/netip"
	"testing"
	"time"
)

// wantFlowless collects as package l4 does, and checks whether the frontend's packets then skip the flow table.
func (r *rig) wantFlowless(want bool) {
	r.Helper()
	if r.NeedsCollect() {
		_, err := r.Collect()
		must(r.T, err)
	}
	if got := *r.flowless(r.frontends[r.listener()].id); got != want {
		r.Errorf("under %+v, the frontend is flowless: %v, want %v", r.frontend().Divert, got, want)
	}
}

func TestOnlyAFrontendThatDivertsEveryoneSkipsTheFlowTable(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 10)
	for _, test := range []struct {
		divert   *Divert
		flowless bool
	}{
		{&Divert{Percent: 100}, true},
		{&Divert{Percent: 99}, false},
		{&Divert{Always: []netip.Prefix{ipv4.everyone}}, true},
		{&Divert{Percent: 100, Passthrough: true}, false},
		{&Divert{Percent: 100, Sources: []netip.Prefix{ipv6.everyone, netip.MustParsePrefix("128.0.0.0/1")}}, false},
		{&Divert{Percent: 100, Sources: everyone}, true},
	} {
		r.divert(test.divert)
		r.wantFlowless(test.flowless)
		if r.NeedsCollect() {
			t.Errorf("under %+v, the table would be read again and again", test.divert)
		}
	}
	r.wantPassed(arriving(r.opening(0).bytes()))
	r.wantRefused(r.opening(0).with(ack, clientNext, backendNext), "no_flow")

	r.divert(nil)
	r.connect(0)
}

func TestAFrontendUsesTheFlowTableUntilItsLastFlowHasGone(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 10)
	c := r.connect(0)
	r.divert(&Divert{Percent: 100})
	if r.NeedsCollect() {
		t.Error("the table would be read for as long as the connection lasts")
	}
	r.close(c)
	r.wantFlowless(false)
	r.forward(c.up)

	r.age(time.Minute)
	r.sweep()
	r.wantFlowless(true)
}

func TestACopyForwardsOnAFrontendThatWasFlowless(t *testing.T) {
	a, b := twins(t, PathNAT, 64, 10)
	b.divert(&Divert{Percent: 100})
	b.wantFlowless(true)

	c := a.connect(0)
	b.store(a, a.changes())
	b.forward(c.up)
	b.wantFlowless(false)
}
