package l4

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/leastload"
	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// meterInterval is how often the proxy's requests are added to their backends' activity.
const meterInterval = 250 * time.Millisecond

// meter holds the activity of one backend's proxied connections, under least-load.
type meter struct {
	leastload.Activity
	// counted is the value of [relay.Stats.Requests] up to which Activity has been updated.
	counted uint64
}

// meterProxied keeps the activity of proxied connections up to date, until ctx ends.
func (b *Balancer) meterProxied(ctx context.Context) {
	ticker := time.NewTicker(meterInterval)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			b.ifApplied(func() {
				for _, f := range b.frontends {
					if s := b.proxy.sockets[f.Listener]; s != nil && f.service.Balance == LeastLoad {
						s.picker.updateMeters(now.Sub(last))
					}
				}
			})
			last = now
		}
	}
}

// setMeters gives each upstream a meter if the service uses least-load. The caller holds mu.
func (p *picker) setMeters() {
	previous := p.meters
	p.meters = nil
	if p.frontend.service.Balance != LeastLoad {
		return
	}
	p.meters = make(map[netip.AddrPort]*meter, len(p.upstreams))
	for address, upstream := range p.upstreams {
		if p.meters[address] = previous[address]; p.meters[address] == nil {
			p.meters[address] = &meter{counted: upstream.Stats().Requests}
		}
	}
}

// updateMeters ages each backend's activity, adds its new requests, and passes the result to the data path.
func (p *picker) updateMeters(elapsed time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, m := range p.meters {
		stats := p.upstreams[address].Stats()
		m.Connections = float64(stats.Open)
		m.Activity = m.After(elapsed)
		m.Requests += float64(stats.Requests - m.counted)
		m.counted = stats.Requests
		p.forwarder.setProxiedActivity(p.frontend.key(address), m.Activity)
	}
	for _, pool := range p.pools {
		pool.updateMeters(elapsed)
	}
}

// lighterOfTwo returns the member at index first, unless another member, picked at random, has less load. The caller holds mu.
func (p *picker) lighterOfTwo(first int) *relay.Upstream {
	members := p.frontend.members
	hashed := p.upstreams[members[first].Address]
	if len(members) == 1 {
		return hashed
	}
	second := (first + 1 + rand.IntN(len(members)-1)) % len(members)
	if other := p.upstreams[members[second].Address]; !other.InBackoff() && leastload.Lighter(p.loadOf(second), p.loadOf(first)) {
		return other
	}
	return hashed
}

// loadOf returns the load of the member at an index. The caller holds mu.
func (p *picker) loadOf(index int) leastload.Backend {
	member := p.frontend.members[index]
	return leastload.Backend{Activity: p.activity(member.Address), Weight: member.Weight}
}

// activity adds up a backend's forwarded and proxied activity. The caller holds mu.
func (p *picker) activity(backend netip.AddrPort) leastload.Activity {
	proxied := p.meters[backend].Activity
	proxied.Connections = float64(p.upstreams[backend].Open())
	return proxied.Plus(p.forwarder.activity(p.frontend.key(backend)))
}

// rate returns a backend's part of [BackendStats.Load] at this picker's listen address.
func (p *picker) rate(backend netip.AddrPort) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.meters[backend] == nil {
		return 0
	}
	return p.activity(backend).Rate()
}

func (k *kernelForwarder) activity(key maps.TargetKey) leastload.Activity {
	return leastload.Activity(k.maps.Activity(key))
}

func (k *kernelForwarder) setProxiedActivity(key maps.TargetKey, activity leastload.Activity) {
	k.maps.SetRelayedActivity(key, maps.Activity(activity))
}
