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

func (t *syncTable) MaxFlows() int { return t.balancer.opts.MaxFlows }

// Store stores a peer's records. It adds the backends that this node lacks as peer-only ones.
func (t *syncTable) Store(from maps.TableID, records []maps.Record) error {
	unknown, err := t.store(from, records)
	if err != nil || len(unknown) == 0 {
		return err
	}
	targets := map[maps.TargetKey]bool{}
	for _, r := range unknown {
		targets[r.Target] = true
	}

	// This needs a goroutine: syncState.stop holds the lock while it waits for this call to return.
	added := make(chan struct{})
	go func() {
		defer close(added)
		t.balancer.ifApplied(func() { t.balancer.addPeerOnly(targets) })
	}()
	select {
	case <-t.stopping:
		return errClosed
	case <-added:
	}

	unknown, err = t.store(from, unknown)
	t.balancer.sync.skipped.noService.Add(uint64(len(unknown)))
	return err
}

func (t *syncTable) store(from maps.TableID, records []maps.Record) (unknown []maps.Record, _ error) {
	skipped, err := t.Maps.Store(from, records)
	t.balancer.sync.skipped.tableFull.Add(uint64(skipped.TableFull))
	t.balancer.sync.skipped.portTaken.Add(uint64(skipped.PortTaken))
	return skipped.UnknownTarget, err
}
