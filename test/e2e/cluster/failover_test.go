package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

const (
	// copiedWithin is the age from which a connection must outlive its node.
	copiedWithin = time.Second
	// closedFlowsLast is how long a node remembers one, with time for its sweep.
	closedFlowsLast = 12 * time.Second
)

func TestClusterStandbyTakesOverAndTheCutHeals(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.StandbyModes, func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		s := rig.NewSite(t, rig.VRRP{}, m, 3, 2)
		active, standby := s.Nodes[0], s.Nodes[1]
		// When two active nodes meet, the higher address wins. So in one mode the
		// traffic returns to the node that was cut off, and in the other it does not.
		if m.Forward == l4.NAT {
			active, standby = standby, active
		}
		rig.Mesh(active, standby)
		s.BringUp(active, standby)

		busy, watches, idle := s.Open(200), startTrickle(t, s.Open(50)), s.Open(450)
		closingEarly, closingLate, untouched := s.Open(50), s.Open(50), s.Open(200)
		stall := survive(t, busy, "the active node is cut off", func() {
			rig.Sleep(t, copiedWithin)
			s.CutOff(active, standby)
		})

		if stall > 2*time.Second {
			t.Errorf("traffic resumed after %v, want within 2s", stall)
		}
		slices.Concat(watches, idle, closingEarly, closingLate).ExpectAlive(t, "the failover")

		closingEarly.Close()
		closed := time.Now()
		if m.Forward == l4.NAT {
			// The standby forgets these before it can tell anyone. Under dsr that takes two minutes.
			rig.Sleep(t, closedFlowsLast)
		}
		closingLate.Close()
		added, addedWatches := s.Open(50), startTrickle(t, s.Open(50))
		open := slices.Concat(busy, watches, idle, untouched, added, addedWatches)
		awaitTables(rig.Patience, open, standby)

		survive(t, slices.Concat(busy, added), "the cut heals", func() {
			rig.Sleep(t, copiedWithin)
			active.Link.Mend()
			s.AwaitActive(s.Nodes[1])
			active.AwaitPeers()
			standby.AwaitPeers()
		})

		open.ExpectAlive(t, "the cut healed")

		// At worst it takes the keep-alive that follows 30 s of silence.
		awaitTables(30*time.Second+rig.Patience, open, active, standby)
		t.Logf("the connections that closed during the cut had left both tables after %v", rig.Round(time.Since(closed)))
		open.ExpectAlive(t, "the tables agreed")
		active.ExpectNoResets()
		standby.ExpectNoResets()
	})
}
