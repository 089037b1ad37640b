package l4

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/pkg/l4/internal/netview"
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
		if _, asked := k.doubts[key]; !asked && k.maps.OpenFlows(key) == 0 {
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
	var doubt time.Duration
	if b.flowsMayMove() {
		doubt = doubtAfter
	}
	flows, spared, err := b.kernel.maps.Abort(keys, doubt)
	// A removed backend may have been reset for another reason first.
	reason := func(key maps.TargetKey) ResetReason {
		return cmp.Or(backends[key], b.kernel.doubts[key].reason, ResetRemoved)
	}
	return cmp.Or(err, b.tellEnds(flows, reason), b.kernel.askSpared(spared, backends))
}

// resetTimedOut tells both ends of the connections that the data path has forgotten for their
// silence. Where flows may move it tells neither, since they may be alive on another node.
func (b *Balancer) resetTimedOut() error {
	flows, err := b.kernel.maps.TimedOut()
	if b.flowsMayMove() {
		return err
	}
	// A client that has vanished may have no route, which is no fault to report.
	_ = b.tellEnds(flows, func(maps.TargetKey) ResetReason { return resetIdleTimeout })
	return err
}

// tellEnds counts aborted flows, and sends their resets. It returns the first error.
func (b *Balancer) tellEnds(flows []maps.Flow, reason func(maps.TargetKey) ResetReason) (err error) {
	if slices.ContainsFunc(flows, func(f maps.Flow) bool { return f.Path == maps.PathDSR }) {
		b.followNeighbours() // the kernel may have resolved the backend a moment ago
	}
	for _, flow := range flows {
		if flow.Path == maps.PathRelay {
			continue // the proxy resets and counts its own
		}
		if !flow.Finishing {
			b.resets[reason(flow.Target)]++
		}
		if !flow.Target.UDP {
			err = cmp.Or(err, b.kernel.sendResets(b.network, flow))
		}
	}
	return err
}

// sendResets tells both ends, since an idle one would never find out. If a number
// is stale, that end has a packet under way, which the data path answers.
func (k *kernel) sendResets(n *network, flow maps.Flow) error {
	listen, backend := flow.Target.Address, flow.Target.Backend
	err := k.sender.Reset(listen, flow.Client, flow.ClientExpects, flow.BackendExpects)

	// Errors are passed over: the backend is often the very host that cannot be reached.
	switch flow.Path {
	case maps.PathNAT:
		_ = k.sender.Reset(flow.Source, backend, flow.BackendExpects, flow.ClientExpects)
	case maps.PathDSR:
		link := n.pathTo(backend.Addr(), netip.Addr{}).Link
		if neighbour, ok := n.neighbours[netview.Hop{Link: link, Address: backend.Addr()}]; ok {
			_ = k.sender.ResetVia(link, neighbour.MAC, flow.Client, listen, flow.BackendExpects, flow.ClientExpects)
		}
	case maps.PathIPIP:
		_ = k.resetInTunnel(n, flow)
	default:
		_ = k.sender.Reset(flow.Client, listen, flow.BackendExpects, flow.ClientExpects)
	}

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
