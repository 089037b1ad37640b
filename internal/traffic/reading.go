// Package traffic interprets the counters of both tiers: what each backend carries, when it
// last answered, and which counters show that clients are failing.
package traffic

import (
	"iter"
	"net/netip"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// Reading is an immutable snapshot of both tiers' counters.
type Reading struct {
	L4 l4.Stats
	L7 l7.Stats
	// PeerOnly holds the backends that are known only from the flows that a peer has replicated.
	PeerOnly []l4.BackendStats
	// FromNode holds the backends that get connections from the node's own address, although their service has NAT
	// source addresses.
	FromNode map[model.ServiceBackend]bool

	// l4Index holds the index of each entry of L4.Backends.
	l4Index    map[model.ServiceBackend]int
	l7Backends map[model.PoolBackend]l7.BackendStats
	// bySNI maps each backend of a pool that SNI routes use to its keys in l4Index, one for each service with such
	// a route.
	bySNI map[model.PoolBackend][]model.ServiceBackend
}

// NewReading indexes the counters.
func NewReading(path l4.Stats, proxy l7.Stats) *Reading { return new(Reading).next(path, proxy) }

// next indexes later counters. It shares r's index if the L4 tier lists the same backends, as it nearly always does.
func (r *Reading) next(path l4.Stats, proxy l7.Stats) *Reading {
	next := &Reading{
		L4: path, L7: proxy, FromNode: map[model.ServiceBackend]bool{}, l4Index: r.l4Index, bySNI: r.bySNI,
		l7Backends: make(map[model.PoolBackend]l7.BackendStats, len(proxy.Backends)),
	}
	same := len(path.Backends) == len(r.L4.Backends)
	for i := range path.Backends {
		b := &path.Backends[i]
		same = same && keyOf(b) == keyOf(&r.L4.Backends[i])
		if b.FromNode {
			next.FromNode[keyOf(b)] = true
		}
		if b.Guest {
			next.PeerOnly = append(next.PeerOnly, *b)
		}
	}
	if !same {
		next.indexL4()
	}
	for _, b := range proxy.Backends {
		next.l7Backends[model.PoolBackend{Pool: b.Pool, Address: b.Address}] = b
	}
	return next
}

func keyOf(b *l4.BackendStats) model.ServiceBackend {
	return model.ServiceBackend{Service: b.Service, SNIPool: b.Pool, Address: b.Address}
}

func (r *Reading) indexL4() {
	r.l4Index, r.bySNI = make(map[model.ServiceBackend]int, len(r.L4.Backends)), map[model.PoolBackend][]model.ServiceBackend{}
	for i := range r.L4.Backends {
		b := &r.L4.Backends[i]
		r.l4Index[keyOf(b)] = i
		if inPool := (model.PoolBackend{Pool: b.Pool, Address: b.Address}); b.Pool != "" {
			r.bySNI[inPool] = append(r.bySNI[inPool], keyOf(b))
		}
	}
}

// l4Backend returns the L4 tier's counters for a backend, or nil if the reading has none.
func (r *Reading) l4Backend(key model.ServiceBackend) *l4.BackendStats {
	if i, ok := r.l4Index[key]; ok {
		return &r.L4.Backends[i]
	}
	return nil
}

// l4Since yields the L4 tier's counters of each backend, in an earlier reading and in r. It skips a backend that the earlier one
// lacks. The counters outlive the process, so their first values do not show recent traffic.
func (r *Reading) l4Since(earlier *Reading) iter.Seq2[*l4.BackendStats, *l4.BackendStats] {
	return func(yield func(was, is *l4.BackendStats) bool) {
		for i := range r.L4.Backends {
			var was *l4.BackendStats
			is := &r.L4.Backends[i]
			if i < len(earlier.L4.Backends) && keyOf(&earlier.L4.Backends[i]) == keyOf(is) {
				was = &earlier.L4.Backends[i]
			} else {
				was = earlier.l4Backend(keyOf(is))
			}
			if was != nil && !yield(was, is) {
				return
			}
		}
	}
}

// L7Backend returns the L7 tier's counters for one backend of a pool.
func (r *Reading) L7Backend(pool string, address netip.AddrPort) l7.BackendStats {
	return r.l7Backends[model.PoolBackend{Pool: pool, Address: address}]
}

// OfPool returns a backend's traffic in both tiers, summed over all services. l4Services holds the services that use the pool at L4.
func (r *Reading) OfPool(pool string, l4Services []model.Service, address netip.AddrPort) (sum admin.Traffic) {
	for i := range l4Services {
		addL4(&sum, r.l4Backend(model.ServiceBackend{Service: l4Services[i].Name, Address: address}))
	}
	for _, key := range r.bySNI[model.PoolBackend{Pool: pool, Address: address}] {
		addL4(&sum, r.l4Backend(key))
	}
	for _, connections := range r.L7Backend(pool, address).Connections {
		addL7(&sum, connections)
	}
	return sum
}

// OfService returns the traffic between one service and a backend of a pool. atL4 is true if that pool is the one that
// the L4 tier has as the service's own backends (see [model.Service.L4Pool]). Traffic through SNI routes and the L7
// tier counts either way.
func (r *Reading) OfService(service, pool string, atL4 bool, address netip.AddrPort) (sum admin.Traffic) {
	if atL4 {
		addL4(&sum, r.l4Backend(model.ServiceBackend{Service: service, Address: address}))
	}
	addL4(&sum, r.l4Backend(model.ServiceBackend{Service: service, SNIPool: pool, Address: address}))
	addL7(&sum, r.L7Backend(pool, address).Connections[service])
	return sum
}

func addL4(sum *admin.Traffic, b *l4.BackendStats) {
	if b == nil {
		return
	}
	sum.Connections += b.Connections
	sum.Proxied += b.Proxied
	sum.Copies += b.Copies
	sum.Load += b.Load
	sum.Opened += b.Opened
	sum.Packets += b.Packets
	sum.Bytes += b.Bytes
	sum.Refused += b.Refused
	sum.Unanswered += b.Unanswered
	sum.PortsExhausted += b.PortsExhausted
}

func addL7(sum *admin.Traffic, connections int) {
	sum.Connections += connections
	sum.Proxied += connections
	sum.L7 += connections
}
