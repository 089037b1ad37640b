package l4

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/lbd/lbd/pkg/maps"
)

// resetting holds the backends whose connections are to be reset, and why.
type resetting map[maps.TargetKey]ResetReason

func resettingOf(frontends []*frontend) resetting {
	all := resetting{}
	for _, f := range frontends {
		for _, backend := range f.service.Backends {
			if backend.Reset != "" {
				all[f.key(backend.Address)] = backend.Reset
			}
		}
	}
	return all
}

func newlyReset(previous, next []*frontend) resetting {
	all := resettingOf(next)
	for key := range resettingOf(previous) {
		delete(all, key)
	}
	return all
}

// stragglers returns the backends that have flows in spite of a reset.
func (k *kernel) stragglers(frontends []*frontend) resetting {
	all := resettingOf(frontends)
	for key := range all {
		if k.maps.OpenFlows(key) == 0 {
			delete(all, key)
		}
	}
	return all
}

// resetFlows ends the kernel's flows to the given backends, and to removed ones.
func (b *Balancer) resetFlows(backends resetting) error {
	if b.kernel == nil {
		return nil
	}
	keys := make([]maps.TargetKey, 0, len(backends))
	for key := range backends {
		keys = append(keys, key)
	}
	flows, err := b.kernel.maps.Abort(keys)

	for _, flow := range flows {
		if flow.Path == maps.PathRelay {
			continue // the proxy resets and counts its own
		}
		if !flow.Finishing {
			b.resets[cmp.Or(backends[flow.Target], resetRemoved)]++
		}
		if !flow.Target.UDP {
			err = cmp.Or(err, b.kernel.sendResets(flow))
		}
	}
	return err
}

// sendResets tells both ends, since an idle one would never find out. If a number
// is stale, that end has a packet under way, which the data path answers.
func (k *kernel) sendResets(flow maps.Flow) error {
	listen, backend := flow.Target.Address, flow.Target.Backend
	err := k.sender.Reset(listen, flow.Client, flow.ClientExpects, flow.BackendExpects, netip.Addr{})

	from, to, via := flow.Client, listen, netip.Addr{}
	switch flow.Path {
	case maps.PathNAT:
		from, to = flow.Source, backend
	case maps.PathDSR:
		via = backend.Addr()
	default:
	}
	// The backend is often the very host that cannot be reached.
	_ = k.sender.Reset(from, to, flow.BackendExpects, flow.ClientExpects, via)

	if err != nil {
		return fmt.Errorf("client %v: %w", flow.Client, err)
	}
	return nil
}

func (b *Balancer) count(resets map[ResetReason]uint64) {
	for reason, n := range resets {
		b.resets[reason] += n
	}
}
