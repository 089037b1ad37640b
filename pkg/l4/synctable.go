package l4

import (
	"sync/atomic"

	"github.com/lbd/lbd/pkg/maps"
)

// syncTable is the flow table as package peer sees it.
type syncTable struct {
	*maps.Maps
	balancer *Balancer
	stopping chan struct{}
}

// skipped counts the records that did not become copies.
type skipped struct{ noService, tableFull, portTaken atomic.Uint64 }

func (s *skipped) byReason() map[SkipReason]uint64 {
	return map[SkipReason]uint64{"no_service": s.noService.Load(), "table_full": s.tableFull.Load(), "nat_port": s.portTaken.Load()}
}

func newSyncTable(b *Balancer) *syncTable {
	return &syncTable{Maps: b.kernel.maps, balancer: b, stopping: make(chan struct{})}
}

func (t *syncTable) MaxFlows() int { return t.balancer.opts.MaxFlows }

// Store admits the backends that it does not know as guests.
func (t *syncTable) Store(from maps.TableID, records []maps.Record) error {
	strangers, err := t.store(from, records)
	if err != nil || len(strangers) == 0 {
		return err
	}
	targets := map[maps.TargetKey]bool{}
	for _, r := range strangers {
		targets[r.Target] = true
	}

	// Whoever stops the copying holds the lock, and waits for this call.
	admitted := make(chan struct{})
	go func() {
		defer close(admitted)
		t.balancer.ifApplied(func() { t.balancer.admit(targets) })
	}()
	select {
	case <-t.stopping:
		return errClosed
	case <-admitted:
	}

	strangers, err = t.store(from, strangers)
	t.balancer.syncing.skipped.noService.Add(uint64(len(strangers)))
	return err
}

func (t *syncTable) store(from maps.TableID, records []maps.Record) (strangers []maps.Record, _ error) {
	left, err := t.Maps.Store(from, records)
	t.balancer.syncing.skipped.tableFull.Add(uint64(left.TableFull))
	t.balancer.syncing.skipped.portTaken.Add(uint64(left.PortTaken))
	return left.Strangers, err
}
