package cluster

import (
	"slices"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestClusterUnderECMPLosesNoConnection(t *testing.T) {
	rig.Parallel(t)
	if lost := changeECMPSite(t, true); len(lost) > 0 {
		t.Errorf("connections broke; by backend: %v", lost)
	}
}

// Maglev alone saves those whose backend it would still choose.
func TestClusterUnderECMPWithoutSyncLosesSome(t *testing.T) {
	rig.Parallel(t)
	if lost := changeECMPSite(t, false); lost["b1"] == 0 || lost["b2"] == 0 {
		t.Errorf("both draining backends should have lost connections; by backend: %v", lost)
	}
}

// changeECMPSite drains b1, removes b2, loses a node and adds one. It counts the
// connections that broke, by backend.
func changeECMPSite(t *testing.T, withSync bool) (lost map[string]int) {
	s := rig.NewSite(t, rig.BGP{}, rig.Mode{Forward: l4.DSR, Hook: l4.HookXDP, Balance: l4.Maglev}, 4, 4)
	first, staying, leaving, joining := s.Nodes[:3], s.Nodes[:2], s.Nodes[2], s.Nodes[3]
	if withSync {
		rig.Mesh(first...)
	}
	s.BringUp(first...)
	busy, idle := s.Open(200), s.Open(800)
	for _, n := range first {
		expectTraffic(n)
	}

	s.Backends[0].TurnUnready()
	for _, n := range s.Nodes {
		n.Config.Members = slices.DeleteFunc(n.Config.Members, func(m rig.Member) bool { return m.Name == "b2" })
	}
	for _, n := range first {
		n.Reload()
		n.AwaitState(rig.Draining, "b1", "b2")
	}
	// Half of the idle ones wake between the two changes, and the others after both.
	idle = append(idle, s.Open(100)...)
	woken := idle[len(idle)/2:]

	lost = map[string]int{}
	broken := map[*rig.Conn]bool{}
	tally := func(cs rig.Conns) {
		for _, c := range cs {
			if broken[c] {
				continue
			}
			if err := c.Ping(); err != nil {
				broken[c] = true
				lost[c.Backend]++
			}
		}
		t.Logf("lost so far, by backend: %v", lost)
	}
	step := func(what string, action func()) {
		// One that breaks here fails in tally too.
		stall, errs := keepBusy(busy, action)
		t.Logf("%s: %d busy connections waited for at most %v, and %d are broken", what, len(busy), rig.Round(stall), len(errs))
		if withSync && len(errs) > 0 {
			t.Fatal(errs[0])
		}
	}

	step("a node is lost", func() {
		rig.Sleep(t, copiedWithin)
		s.CutOff(leaving, staying...)
	})
	tally(woken)

	last := append(slices.Clone(staying), joining)
	step("a node joins", func() {
		if withSync {
			rig.Mesh(last...)
		}
		joining.Launch()
		s.Announcer.Start(joining)
		s.AwaitActive(last...)
	})
	tally(slices.Concat(busy, idle))
	expectTraffic(joining)
	if !withSync {
		return lost
	}

	if b := joining.Backend(s.IPOf(s.Backends[1]) + ":" + rig.EchoPort); b.State != rig.Draining || !b.Removed {
		t.Errorf("the new node shows the backend that it never knew as %+v, want removed and draining", b)
	}
	// Only now do the others hear of the new node.
	for _, n := range staying {
		n.Reload()
	}
	added := s.Open(100)
	if spread := added.Spread(); spread["b1"]+spread["b2"] > 0 {
		t.Errorf("new connections went to a draining backend: %v", spread)
	}
	awaitTables(rig.Patience, slices.Concat(busy, idle, added), last...)
	for _, n := range last {
		n.ExpectNoResets()
	}
	return lost
}

func expectTraffic(n *rig.SiteNode) {
	n.T.Helper()
	if n.Metrics().Sum("lbd_l4_packets_total") == 0 {
		n.T.Errorf("the router has sent %s nothing", n)
	}
}
