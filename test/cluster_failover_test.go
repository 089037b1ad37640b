package test

import (
	"slices"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

const (
	// copiedWithin is the age from which a connection must outlive its node.
	copiedWithin = time.Second
	// closedFlowsLast is how long a node remembers one, with time for its sweep.
	closedFlowsLast = 12 * time.Second
)

// standbyModes use least-conn, whose choices no other node could make again.
var standbyModes = []mode{{l4.NAT, l4.HookXDP, l4.LeastConn}, {l4.DSR, l4.HookTC, l4.LeastConn}}

func TestClusterStandbyTakesOverAndTheCutHeals(t *testing.T) {
	t.Parallel()
	inModes(t, standbyModes, func(t *testing.T, m mode) {
		t.Parallel()
		s := newSite(t, vrrp{}, m, 3, 2)
		active, standby := s.nodes[0], s.nodes[1]
		// When two active nodes meet, the higher address wins. So in one mode the
		// traffic returns to the node that was cut off, and in the other it does not.
		if m.forward == l4.NAT {
			active, standby = standby, active
		}
		mesh(active, standby)
		s.bringUp(active, standby)

		busy, watches, idle := s.open(200), s.open(50).watch(t), s.open(450)
		closingEarly, closingLate, untouched := s.open(50), s.open(50), s.open(200)
		stall := busy.survive(t, "the active node is cut off", func() {
			letPass(t, copiedWithin)
			s.cutOff(active, standby)
		})
		if stall > 2*time.Second {
			t.Errorf("traffic resumed after %v, want within 2s", stall)
		}
		slices.Concat(watches, idle, closingEarly, closingLate).expectAlive(t, "the failover")

		closingEarly.close()
		closed := time.Now()
		if m.forward == l4.NAT {
			// The standby forgets these before it can tell anyone. Under dsr that takes two minutes.
			letPass(t, closedFlowsLast)
		}
		closingLate.close()
		added, addedWatches := s.open(50), s.open(50).watch(t)
		open := slices.Concat(busy, watches, idle, untouched, added, addedWatches)
		awaitTables(patience, open, standby)

		slices.Concat(busy, added).survive(t, "the cut heals", func() {
			letPass(t, copiedWithin)
			active.link.Mend()
			s.awaitAttracting(s.nodes[1])
			active.awaitPeers()
			standby.awaitPeers()
		})
		open.expectAlive(t, "the cut healed")

		// At worst it takes the keep-alive that follows 30 s of silence.
		awaitTables(30*time.Second+patience, open, active, standby)
		t.Logf("the connections that closed during the cut had left both tables after %v", ms(time.Since(closed)))
		open.expectAlive(t, "the tables agreed")
		active.expectNoResets()
		standby.expectNoResets()
	})
}
