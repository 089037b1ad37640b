package drain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/reconcile"
)

// selection is the backend that a user has named.
type selection struct {
	poolName string
	// pool is the pool named poolName, or nil if there is none.
	pool    *reconcile.PoolState
	backend pool.Backend
	// unknown is the error for a pool or backend that does not exist. If it is set, backend holds only the name or address given.
	unknown error
}

func find(v *reconcile.View, asked admin.DrainRequest) selection {
	given := model.NewDrainRequest(asked.Pool, asked.Backend)
	s := selection{poolName: asked.Pool, pool: v.Pool(asked.Pool), backend: pool.Backend{Name: given.Backend, Address: given.Address}}
	if s.pool == nil {
		s.unknown = fmt.Errorf("there is no pool %q; %s", asked.Pool, choices(v.Pools, func(p *reconcile.PoolState) string { return p.Spec.Name }))
		return s
	}
	backends := s.pool.Snapshot.Backends
	if i := slices.IndexFunc(backends, func(b pool.Backend) bool { return covers(given, b) }); i >= 0 {
		s.backend = backends[i]
	} else {
		s.unknown = fmt.Errorf("the pool %s has no backend %q; %s", asked.Pool, asked.Backend, choices(backends, func(b pool.Backend) string { return b.Name }))
	}
	return s
}

func covers(r model.DrainRequest, b pool.Backend) bool { return r.Covers(b.Name, b.Alias, b.Address) }

func (s selection) coveredBy(r model.DrainRequest) bool {
	if !s.backend.Address.IsValid() {
		return r.Pool == s.poolName && r.Backend == s.backend.Name
	}
	return r.Pool == s.poolName && covers(r, s.backend)
}

// firstRequest returns the longest-lived request in force for the backend, if there is one.
func (s selection) firstRequest() (model.DrainRequest, bool) {
	if s.unknown == nil {
		if i := slices.IndexFunc(s.pool.Drains, s.coveredBy); i >= 0 {
			return s.pool.Drains[i], true
		}
	}
	return model.DrainRequest{}, false
}

// isLastReady reports whether a request for the backend's name would cover all the backends that take new work.
func (s selection) isLastReady() (last bool) {
	request := model.NewDrainRequest(s.poolName, s.backend.Name)
	for _, b := range s.pool.Snapshot.Backends {
		if b.EffectiveWeight > 0 && !covers(request, b) {
			return false
		}
		last = last || b.EffectiveWeight > 0
	}
	return last
}

// leaseNamespace returns the namespace of the pool's drain Leases, or an error if the pool does not use Leases.
func (s selection) leaseNamespace() (string, error) {
	switch {
	case s.pool != nil && s.pool.Spec.Lease != nil:
		return s.pool.Spec.Lease.Namespace, nil
	case s.unknown != nil:
		return "", s.unknown
	case !s.pool.Spec.Origin.IsFile():
		return "", fmt.Errorf("the pool %s comes from an Ingress, and follows no Leases; leave out --cluster, or take the pod out of its Service", s.poolName)
	}
	return "", fmt.Errorf("the pool %s follows no Leases; give it a lease key, as in \"lease: {}\", on every node, or leave out --cluster", s.poolName)
}

// choices lists the first few names for an error message.
func choices[T any](items []T, name func(T) string) string {
	const most = 20
	var names []string
	for _, item := range items[:min(len(items), most)] {
		names = append(names, name(item))
	}
	switch {
	case len(items) == 0:
		return "it has none at all just now"
	case len(items) > most:
		names = append(names, "and the rest in `lbd status`")
	}
	return "choose from " + strings.Join(names, ", ")
}
