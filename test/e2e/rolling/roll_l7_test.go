package rolling

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

func TestAPIServersRollBehindL7AndTheLoadEvensOut(t *testing.T) {
	t.Run("graceful", func(t *testing.T) { rollBehindL7(t, controlplane.GracefulFlags()...) })
	t.Run("kubeadm", func(t *testing.T) { rollBehindL7(t) })
}

func rollBehindL7(t *testing.T, flags ...string) {
	r := rig.New(t, rig.Mode{Forward: l4.NAT, Hook: l4.HookTC, Balance: l4.LeastConn})
	x := newRoll(r, flags...)
	selected := x.UseL7Example()
	certificate, err := x.CA.IssueClient(pki.Subject{Name: "controller", Groups: []string{"system:masters"}})
	rig.Check(t, err)
	x.fleet = startFleet(x.Cluster, selected, x.Config(selected, kuberig.APIVIP(r), controlplane.Credentials{Certificate: certificate}),
		fleet.Options{Clients: rollClients, Quiet: rollClients / 3, Rate: offeredRollRate})
	began := time.Now()
	defer x.describeOnFailure(began)

	var returned time.Time
	for i, s := range x.Servers {
		returned = x.restart(i)
		// The next drain then begins in the midst of rebalancing.
		eventually.Succeeds(t, rig.Patience, func() error {
			if watches := x.watches(); watches[i] == 0 {
				return fmt.Errorf("%s is back, and the watches stay at %v", s.Name, watches)
			}
			return nil
		})
	}
	moves := expectRebalance(t, "watches", watchSpread{x}, returned, 120*time.Second)
	expectEvenRequests(t, x.requests, began, returned)
	if late := (watchSpread{x}).movesSince(returned) - moves; late > 0 {
		t.Errorf("%d watches moved after %v of stillness", late, quietPeriod)
	}

	report := x.finish()
	for _, d := range report.Deferred {
		t.Errorf("a 429 stalled %s for %v", d.Client, rig.Round(d.Stall))
	}
	x.expectOnlyDrainsToRelist(report)
	x.expectMovesCounted(report, moves)
	expectAllProxied(r, report)
	r.ExpectNoResets()
}

// describeOnFailure logs where the watches were, whenever that had changed.
func (x *roll) describeOnFailure(began time.Time) {
	t := x.Rig.T
	if !t.Failed() {
		return
	}
	var timeline strings.Builder
	var last fleet.Load
	for at := began; at.Before(time.Now()); at = at.Add(time.Second) {
		if load := x.meter.Watches(at); !slices.Equal(load, last) {
			fmt.Fprintf(&timeline, "%s %v, ", at.Format(time.TimeOnly), load)
			last = load
		}
	}
	report := x.fleet.Report()
	t.Logf("watches: %s\n%v\n%v", &timeline, report, report.Err())
}

func (x *roll) expectOnlyDrainsToRelist(report fleet.Report) {
	t := x.Rig.T
	t.Helper()
	quiet, busy := 0, 0
	for _, l := range report.Relists {
		switch {
		case !x.drained(l.After):
			t.Errorf("an informer listed again after a watch that ended on a ready server: %+v", l)
		case l.After.Quiet:
			quiet++
		default:
			busy++
		}
	}
	t.Logf("the drains caused %d relists of quiet resources, and %d of busy ones", quiet, busy)
}

// expectMovesCounted checks that lbd owns up to the moves since the last return,
// and to no more than ended at all. Earlier, a server short of CPU may have ended
// watches itself.
func (x *roll) expectMovesCounted(report fleet.Report, lastMoves int) {
	const name = "lbd_l7_watch_moves_total"
	t, m := x.Rig.T, x.Rig.Metrics()
	t.Helper()
	all, rebalanced := int(m.Sum(name)), int(m.Sum(name, `reason="rebalance"`))
	if rebalanced < lastMoves || all == rebalanced || all > len(report.Ended) {
		t.Errorf("%d watches ended, %d of them after the last return; lbd counts %d moves, %d of them to rebalance",
			len(report.Ended), lastMoves, all, rebalanced)
	}
	t.Logf("over the whole roll, lbd moved %d watches to rebalance and %d to drain", rebalanced, all-rebalanced)
}

func (x *roll) requests(after, through time.Time) fleet.Load {
	rig.Check(x.Rig.T, x.meter.Update())
	return x.meter.Requests(after, through)
}

// watchSpread takes the end of any watch for a move.
type watchSpread struct{ *roll }

func (w watchSpread) at(t time.Time) fleet.Load {
	rig.Check(w.Rig.T, w.meter.Update())
	return w.meter.Watches(t)
}

func (w watchSpread) movesSince(t time.Time) int {
	rig.Check(w.Rig.T, w.meter.Update())
	return w.meter.WatchesEnded(t).Total()
}
