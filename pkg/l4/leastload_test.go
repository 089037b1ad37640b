package l4_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// awaitLoadOn waits until a busy connection has given its backend most of the service's load.
func (r *rig) awaitLoadOn(t *testing.T, s l4.Service, index int, busy *conn) {
	t.Helper()
	eventually.True(t, patience, "the busy connection's backend has most of the load", func() bool {
		for range 20 {
			must(t, busy.echo(100))
		}
		var total float64
		for _, b := range r.stats(t).Backends {
			total += b.Load
		}
		return r.backend(t, s.Backends[index].Address).Load > max(10, 0.9*total)
	})
}

func TestRebalanceGoesByLoadUnderLeastLoad(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookTC})
	s := r.trio(t, l4.TCP, l4.NAT, l4.LeastLoad)
	onOne, onTwo := r.crowd(t, s, r.one, 12), r.crowd(t, s, r.two, 3)
	r.apply(t, s)

	t.Log("the backend with too many connections has little load")
	r.awaitLoadOn(t, s, 1, onTwo[0])
	shifts, err := r.Rebalance(t.Context(), s.Name, l4.RebalanceOptions{})
	expectShifts(t, shifts, err, "12-0=12", "3-0=3", "0-0=0")

	t.Log("it has too much load as well, from half of its connections")
	r.awaitLoadOn(t, s, 0, onOne[0])
	end := chatter(onOne[:6], 100, 5*time.Millisecond)
	result := r.rebalance(t.Context(), s.Name)
	r.awaitRebalanced(t, 7)
	for range 7 {
		r.client.dial(t, l4.TCP, s.Listen[0])
	}
	shifts, err = result()
	expectShifts(t, shifts, err, "12-7=5", "3-0=5", "0-0=5")
	reset := slices.DeleteFunc(end(), func(err error) bool { return err == nil })
	if len(reset) < 3 || len(reset) > 4 {
		t.Errorf("%d of the 6 busy connections were reset, want 3 or 4: %v", len(reset), errors.Join(reset...))
	}
}

func TestLeastLoadCountsOnlyItsOwnFlowsAndResumesInAnotherProcess(t *testing.T) {
	p := newPair(t)
	r, s := p.active, service(l4.DSR, p.active.one, p.active.two)
	s.Balance = l4.LeastLoad
	p.start(t, s, s)
	busy := r.client.dial(t, l4.TCP, s.Listen[0])
	index := slices.IndexFunc(s.Backends, func(b l4.Backend) bool { return r.backend(t, b.Address).Connections > 0 })
	r.awaitLoadOn(t, s, index, busy)
	p.standby.awaitCopies(t, 1)
	expectEqual(t, "the load of a copy", p.standby.backend(t, s.Backends[index].Address).Load, 0)

	t.Log("restarted")
	must(t, r.Close())
	r.open(t)
	r.apply(t, s)
	r.awaitLoadOn(t, s, index, busy)

	t.Log("handed over")
	old := r.Balancer
	r.Balancer = succeed(t, old, r.opts)
	old.Suspend()
	must(t, r.Resume())
	r.apply(t, s)
	must(t, errors.Join(old.Leave(), old.Close()))
	r.awaitLoadOn(t, s, index, busy)

	t.Log("failed over, by swapping the two nodes' interfaces")
	p.active.opts.Interfaces, p.standby.opts.Interfaces = p.standby.opts.Interfaces, p.active.opts.Interfaces
	for _, node := range []*rig{p.active, p.standby} {
		must(t, node.Close())
		node.open(t)
		node.apply(t, s)
	}
	p.standby.awaitLoadOn(t, s, index, busy)
}
