package daemon

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// orders is the latest answer that a process which has handed over got to a report.
type orders struct {
	l7 map[member]admin.L7Order
	l4 map[target]l4.ResetReason
	// removed holds the reported backends that the serving process does not have.
	removed map[member]bool
}

// newOrders finds no backend removed while the process still takes requests, since its
// clients' last ones may be for a pool that the new config has renamed.
func newOrders(report admin.Report, answer admin.Orders, takesRequests bool) *orders {
	o := &orders{l7: map[member]admin.L7Order{}, l4: map[target]l4.ResetReason{}, removed: map[member]bool{}}
	for _, order := range answer.L7 {
		o.l7[member{order.Pool, order.Address}] = order
	}
	for _, order := range answer.L4 {
		o.l4[target{order.Service, order.Address}] = l4.ResetReason(order.Reason)
	}
	for _, load := range report.L7 {
		key := member{load.Pool, load.Address}
		if _, known := o.l7[key]; !known && !takesRequests {
			o.removed[key] = true
		}
	}
	return o
}

// orderedProxy lays the orders, if there are any, over each config. The L7 tier resets the
// requests on a backend that is left out after its pool's drainTimeout.
type orderedProxy struct {
	httpProxy
	orders *atomic.Pointer[orders]
}

func (p orderedProxy) Apply(cfg l7.Config) error {
	if o := p.orders.Load(); o != nil {
		for i := range cfg.Pools {
			pool := &cfg.Pools[i]
			pool.Backends = slices.DeleteFunc(pool.Backends, func(b l7.Backend) bool { return o.removed[member{pool.Name, b.Address}] })
			for j := range pool.Backends {
				b := &pool.Backends[j]
				order := o.l7[member{pool.Name, b.Address}]
				if b.Reset = b.Reset || order.Reset; order.Drain {
					b.Weight = 0
				}
			}
		}
	}
	return p.httpProxy.Apply(cfg)
}

// orderedPath does the same for the L4 proxy.
type orderedPath struct {
	dataPath
	orders *atomic.Pointer[orders]
}

func (p orderedPath) Apply(services []l4.Service) error {
	if o := p.orders.Load(); o != nil {
		for _, s := range services {
			for i := range s.Backends {
				b := &s.Backends[i]
				if b.Reset = cmp.Or(b.Reset, o.l4[target{s.Name, b.Address}]); b.Reset != "" {
					b.Weight = 0
				}
			}
		}
	}
	return p.dataPath.Apply(services)
}
