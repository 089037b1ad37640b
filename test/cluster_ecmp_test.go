package test

import (
	"slices"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

func TestClusterUnderECMPLosesNoConnection(t *testing.T) {
	t.Parallel()
	if lost := changeECMPSite(t, true); len(lost) > 0 {
		t.Errorf("connections broke; by backend: %v", lost)
	}
}

// Maglev alone saves those whose backend it would still choose.
func TestClusterUnderECMPWithoutSyncLosesSome(t *testing.T) {
	t.Parallel()
	if lost := changeECMPSite(t, false); lost["b1"] == 0 || lost["b2"] == 0 {
		t.Errorf("both draining backends should have lost connections; by backend: %v", lost)
	}
}

// changeECMPSite drains b1, removes b2, loses a node and adds one. It counts the
// connections that broke, by backend.
func changeECMPSite(t *testing.T, withSync bool) (lost map[string]int) {
	s := newSite(t, bgp{}, mode{l4.DSR, l4.HookXDP, l4.Maglev}, 4, 4)
	first, staying, leaving, joining := s.nodes[:3], s.nodes[:2], s.nodes[2], s.nodes[3]
	if withSync {
		mesh(first...)
	}
	s.bringUp(first...)
	busy, idle := s.open(200), s.open(800)
	for _, n := range first {
		n.expectTraffic()
	}

	s.backends[0].turnUnready()
	for _, n := range s.nodes {
		n.config.members = slices.DeleteFunc(n.config.members, func(m member) bool { return m.name == "b2" })
	}
	for _, n := range first {
		n.reload()
		n.awaitState(draining, "b1", "b2")
	}
	// Half of the idle ones wake between the two changes, and the others after both.
	idle = append(idle, s.open(100)...)
	woken := idle[len(idle)/2:]

	lost = map[string]int{}
	broken := map[*conn]bool{}
	tally := func(cs conns) {
		for _, c := range cs {
			if broken[c] {
				continue
			}
			if err := c.ping(); err != nil {
				broken[c] = true
				lost[c.backend]++
			}
		}
		t.Logf("lost so far, by backend: %v", lost)
	}
	step := func(what string, action func()) {
		// One that breaks here fails in tally too.
		stall, errs := busy.keepBusy(action)
		t.Logf("%s: %d busy connections waited for at most %v, and %d are broken", what, len(busy), ms(stall), len(errs))
		if withSync && len(errs) > 0 {
			t.Fatal(errs[0])
		}
	}

	step("a node is lost", func() {
		letPass(t, copiedWithin)
		s.cutOff(leaving, staying...)
	})
	tally(woken)

	last := append(slices.Clone(staying), joining)
	step("a node joins", func() {
		if withSync {
			mesh(last...)
		}
		joining.launch()
		s.engine.start(joining)
		s.awaitAttracting(last...)
	})
	tally(slices.Concat(busy, idle))
	joining.expectTraffic()
	if !withSync {
		return lost
	}

	if b := joining.backend(s.ipOf(s.backends[1]) + ":" + echoPort); b.State != draining || !b.Removed {
		t.Errorf("the new node shows the backend that it never knew as %+v, want removed and draining", b)
	}
	// Only now do the others hear of the new node.
	for _, n := range staying {
		n.reload()
	}
	added := s.open(100)
	if spread := added.spread(); spread["b1"]+spread["b2"] > 0 {
		t.Errorf("new connections went to a draining backend: %v", spread)
	}
	awaitTables(patience, slices.Concat(busy, idle, added), last...)
	for _, n := range last {
		n.expectNoResets()
	}
	return lost
}

func (n *siteNode) expectTraffic() {
	n.t.Helper()
	if n.metrics().sum("lbd_l4_packets_total") == 0 {
		n.t.Errorf("the router has sent %s nothing", n)
	}
}
