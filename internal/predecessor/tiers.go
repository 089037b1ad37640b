package predecessor

import (
	"cmp"
	"slices"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// Proxy wraps the L7 tier with a [Tracker]. Its counts include the loads of the older processes that are still finishing
// their requests after a handover, so that status, the metrics and the pools' decisions all see them. Once this process has
// handed over itself, it adds the drains and resets that the serving (newest) process orders to each config that it applies.
type Proxy struct {
	*l7.Proxy
	Tracker *Tracker
}

// Apply applies cfg with the drains and resets that the serving process has ordered. An order overrules this process's own
// decision to reset, which may rest on a drain request that has since been changed. Apply leaves out the backends that the serving
// process has removed. The proxy resets their requests after the pool's drainTimeout.
func (p Proxy) Apply(cfg l7.Config) error {
	if o := p.Tracker.orders.Load(); o != nil {
		for i := range cfg.Pools {
			name, backends := cfg.Pools[i].Name, &cfg.Pools[i].Backends
			*backends = slices.DeleteFunc(*backends, func(b l7.Backend) bool { return o.removed[model.PoolBackend{Pool: name, Address: b.Address}] })
			for j := range *backends {
				b := &(*backends)[j]
				order, ordered := o.l7[model.PoolBackend{Pool: name, Address: b.Address}]
				if ordered {
					b.Reset = order.Reset
				}
				if order.Drain {
					b.Weight = 0
				}
			}
		}
	}
	return p.Proxy.Apply(cfg)
}

// Stats returns the L7 tier's counts, with the older processes' loads added.
func (p Proxy) Stats() l7.Stats {
	stats := p.Proxy.Stats()
	stats.Backends = p.addReported(stats.Backends)
	return stats
}

// Loads returns the load on the backends of the pools, with the older processes' loads added.
func (p Proxy) Loads(pools ...string) []l7.BackendStats {
	return p.addReported(p.Proxy.Loads(pools...))
}

func (p Proxy) addReported(own []l7.BackendStats) []l7.BackendStats {
	reports := p.Tracker.Reports()
	if len(reports) == 0 {
		return own
	}
	index := make(map[model.PoolBackend]int, len(own))
	for i, b := range own {
		index[model.PoolBackend{Pool: b.Pool, Address: b.Address}] = i
	}
	for _, r := range reports {
		for _, load := range r.L7 {
			key := model.PoolBackend{Pool: load.Pool, Address: load.Address}
			if _, ok := index[key]; !ok {
				index[key] = len(own)
				own = append(own, l7.BackendStats{Pool: load.Pool, Address: load.Address, Connections: map[string]int{}})
			}
			sum := &own[index[key]]
			sum.Requests += load.Requests
			sum.Watches += load.Watches
			sum.Replies += load.Replies
			for service, n := range load.Connections {
				sum.Connections[service] += n
			}
		}
	}
	slices.SortFunc(own, func(a, b l7.BackendStats) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), a.Address.Compare(b.Address))
	})
	return own
}

// Balancer wraps the L4 tier with a [Tracker], as [Proxy] wraps the L7 tier.
type Balancer struct {
	*l4.Balancer
	Tracker *Tracker
}

// Apply applies the services. After a handover, the serving process alone decides which connections are reset.
func (b Balancer) Apply(services []l4.Service) error { return b.Balancer.Apply(b.obey(services)) }

// ApplyPartial is [l4.Balancer.ApplyPartial] with the same resets as Apply.
func (b Balancer) ApplyPartial(services []l4.Service, mayReject func(l4.Service) bool) ([]l4.ServiceError, error) {
	return b.Balancer.ApplyPartial(b.obey(services), mayReject)
}

func (b Balancer) obey(services []l4.Service) []l4.Service {
	if o := b.Tracker.orders.Load(); o != nil {
		for _, s := range services {
			for _, pool := range append([]l4.Pool{{Backends: s.Backends}}, s.Pools...) {
				for i := range pool.Backends {
					backend := &pool.Backends[i]
					if backend.Reset = o.l4[model.ServiceBackend{Service: s.Name, SNIPool: pool.Name, Address: backend.Address}]; backend.Reset != "" {
						backend.Weight = 0
					}
				}
			}
		}
	}
	return services
}

// Stats returns the L4 tier's counters, with the older processes' proxied connections added.
func (b Balancer) Stats() (l4.Stats, error) {
	stats, err := b.Balancer.Stats()
	held := map[model.ServiceBackend]int{}
	for _, r := range b.Tracker.Reports() {
		for _, load := range r.L4 {
			held[model.ServiceBackend{Service: load.Service, SNIPool: load.SNIPool, Address: load.Address}] += load.Connections
		}
	}
	for i := range stats.Backends {
		sum := &stats.Backends[i]
		n := held[model.ServiceBackend{Service: sum.Service, SNIPool: sum.Pool, Address: sum.Address}]
		sum.Connections, sum.Proxied = sum.Connections+n, sum.Proxied+n
	}
	return stats, err
}
