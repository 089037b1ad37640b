package l7

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

var (
	errBackendReset = errors.New("the backend's requests were reset")
	errDrainTimeout = errors.New("the backend was removed, and its drain timeout has passed")
)

// loadKind is a kind of load. Each is balanced by itself, so that a backend with
// many watches is not starved of requests.
type loadKind uint8

const (
	shortRequests loadKind = iota
	watches
	longStreams
	pinnedClients
	loadKinds
)

type backendKey struct {
	pool    string
	address netip.AddrPort
}

// backend is the state of a [Backend] that all workers share, and that outlives a change of plan.
type backend struct {
	backendKey
	load     [loadKinds]atomic.Int64
	replies  atomic.Uint64
	warnings *rate.Limiter

	// The rest is guarded by Proxy.mu. Ending ctx closes its connections.
	ctx   context.Context
	reset context.CancelCauseFunc
	// removed is set once the plan no longer lists it. drain is then its drain timeout, if the pool has one.
	removed bool
	drain   *time.Timer
	// leaving is set while its watches are being moved away. pace is how many are moved in each round.
	leaving bool
	pace    int
}

// backend returns the state for a backend of a new plan, which is the existing state if there is any.
func (p *Proxy) backend(key backendKey) *backend {
	b := p.backends[key]
	if b == nil {
		b = &backend{backendKey: key, warnings: newWarnings()}
		p.backends[key] = b
	}
	if late := b.cancelRemoval(); late || b.ctx == nil || b.ctx.Err() != nil {
		b.ctx, b.reset = context.WithCancelCause(p.ctx)
	}
	return b
}

// cancelRemoval calls off the backend's removal, and reports whether its timeout had struck.
func (b *backend) cancelRemoval() (late bool) {
	late = b.drain != nil && !b.drain.Stop()
	b.removed, b.drain = false, nil
	return late
}

func (b *backend) remove(timeout time.Duration) {
	b.removed, b.leaving = true, true
	if reset := b.reset; timeout > 0 {
		b.drain = time.AfterFunc(timeout, func() { reset(errDrainTimeout) })
	}
}

func (b *backend) requests() int {
	return int(b.load[shortRequests].Load() + b.load[watches].Load() + b.load[longStreams].Load())
}

// endRequests resets the backends that a Config asks it for, and starts the drain
// of those that it leaves out.
func (p *Proxy) endRequests(config Config, previous *plan) {
	listed := map[backendKey]bool{}
	for _, pool := range config.Pools {
		for _, member := range pool.Backends {
			key := backendKey{pool.Name, member.Address}
			listed[key] = true
			if member.Reset {
				p.backends[key].reset(errBackendReset)
			}
		}
	}
	for key, b := range p.backends {
		if listed[key] || b.removed {
			continue
		}
		pool := p.plan.pools[key.pool]
		if pool == nil {
			pool = previous.pools[key.pool]
		}
		b.remove(pool.drainTimeout)
	}
}

// prune forgets the removed backends that have no request left, and the counts of
// whatever is gone.
func (p *Proxy) prune() {
	for key, b := range p.backends {
		if b.removed && b.requests() == 0 {
			b.cancelRemoval()
			b.reset(errDrainTimeout)
			delete(p.backends, key)
		}
	}
	for _, w := range p.workers {
		w.Do(func() { w.counts.prune(p.plan, p.backends) })
	}
}
