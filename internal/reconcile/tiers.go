package reconcile

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// DataPath is the part of [l4.Balancer] that the reconciler drives.
type DataPath interface {
	ApplyPartial(services []l4.Service, mayReject func(l4.Service) bool) ([]l4.ServiceError, error)
	Sync(*l4.SyncOptions) error
	Joined() bool
	Backends(l4.Protocol, netip.AddrPort) []l4.Backend
	Stats() (l4.Stats, error)
	SparePorts() (l4.SparePorts, error)
}

// Proxy is the part of [l7.Proxy] that the reconciler drives.
type Proxy interface {
	Apply(l7.Config) error
	Start(service string, conn net.Conn, done func())
	Stats() l7.Stats
	Loads(pools ...string) []l7.BackendStats
	Memory() l7.MemoryStats
}

// tiers applies one plan to both tiers.
type tiers struct {
	path  DataPath
	proxy Proxy
}

// replace puts a new plan in force in both tiers, or in neither.
//
// Neither tier can be rolled back, since each ends the connections of whatever a plan removes. The L7
// tier refuses a config only for its content, which can be checked in advance. The L4 tier's answer also
// depends on the host, so that tier changes first: if it refuses the plan, neither tier has changed.
//
// The L4 tier never refuses a plan for the cluster's services. What it has rejected of those is returned.
// The L7 tier is left alone unless l7Too is set.
func (t tiers) replace(p *Plan, l7Too bool) ([]l4.ServiceError, error) {
	// A new service's first connections wait until the proxy knows the service.
	known := make(chan struct{})
	defer close(known)
	rejected, err := t.path.ApplyPartial(p.forL4(func(service string, conn net.Conn, done func()) {
		select {
		case <-known:
			t.proxy.Start(service, conn, done)
		default:
			go func() {
				<-known
				t.proxy.Start(service, conn, done)
			}()
		}
	}), isOptional)
	if err != nil || !l7Too {
		return rejected, err
	}
	return rejected, t.proxy.Apply(p.forL7())
}

func isOptional(s l4.Service) bool { return s.Optional }

// validateL7 applies the config file's part of a plan to a scratch proxy, which has no clients and so opens
// no connection. The other sources need no check, since they produce only models that the L7 tier accepts.
func validateL7(p *Plan) error {
	fileOnly := *p
	fileOnly.Model = p.file
	fileOnly.Pools = slices.DeleteFunc(slices.Clone(p.Pools), func(ps *PoolState) bool { return !ps.Spec.Origin.IsFile() })
	scratch := l7.New(l7.Options{})
	defer scratch.Close()
	return scratch.Apply(fileOnly.forL7())
}

// update applies the plan to the tiers that are marked in changed. It does so in parallel, so that an error or a
// delay in one tier does not hold back the other.
func (t tiers) update(p *Plan, changed changes) (rejected []l4.ServiceError, _ error) {
	var l4Err, l7Err error
	var updating sync.WaitGroup
	if changed.l7 {
		updating.Go(func() { l7Err = t.applyL7(p) })
	}
	if changed.l4 {
		rejected, l4Err = t.path.ApplyPartial(p.forL4(t.proxy.Start), isOptional)
	}
	updating.Wait()
	return rejected, errors.Join(l7Err, l4Err)
}

func (t tiers) applyL7(p *Plan) error {
	if err := t.proxy.Apply(p.forL7()); !errors.Is(err, l7.ErrClosed) {
		return err
	}
	return nil // In a shutdown the proxy closes before the reconciler stops.
}
