package reconcile_test

import (
	"context"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// recorder is a data path that outlives its reconcilers, as pinned maps do, and
// whose counters and faults a test can set. cmd/lbd tests the real one.
type recorder struct {
	mu       sync.Mutex
	services []l4.Service
	applies  int
	fault    error
	// reject returns the fault, if any, of an optional service.
	reject func(l4.Service) l4.ServiceError
	// blind is what Stats fails with.
	blind    error
	counters map[uint16]l4.BackendStats // by backend port
	// attracted holds each new value that Attract got.
	attracted []bool
	// synced is what Sync last took, and syncFault what it fails with.
	synced    *l4.SyncOptions
	syncFault error
	joining   bool
	// serving is what SetServing last took, and peers what Stats says of them.
	serving bool
	peers   []l4.PeerStats
	// peerOnly holds backends that are reported for as long as no Apply names them.
	peerOnly []l4.BackendStats
}

func (r *recorder) Apply(services []l4.Service) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault == nil {
		r.services, r.applies = services, r.applies+1
	}
	return r.fault
}

func (r *recorder) ApplyPartial(services []l4.Service, mayReject func(l4.Service) bool) (rejected []l4.ServiceError, _ error) {
	var accepted []l4.Service
	for _, s := range services {
		if r.reject == nil || !mayReject(s) {
			accepted = append(accepted, s)
		} else if e := r.reject(s); e.Err == nil {
			accepted = append(accepted, s)
		} else {
			rejected = append(rejected, e)
		}
	}
	return rejected, r.Apply(accepted)
}

func (r *recorder) Attract(attract bool) {
	r.with(func() { r.attracted = slices.Compact(append(r.attracted, attract)) })
}

func (r *recorder) Sync(options *l4.SyncOptions) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.syncFault == nil {
		r.synced = options
	}
	return r.syncFault
}

func (r *recorder) SetServing(serving bool) { r.with(func() { r.serving = serving }) }

func (r *recorder) Joined() (joined bool) {
	r.with(func() { joined = !r.joining })
	return joined
}

func (r *recorder) Backends(_ l4.Protocol, listen netip.AddrPort) []l4.Backend {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.services {
		if slices.Contains(s.Listen, listen) {
			return s.Backends
		}
	}
	return nil
}

func (r *recorder) Stats() (stats l4.Stats, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.blind != nil {
		return stats, r.blind
	}
	if r.synced != nil {
		stats.Sync = &l4.SyncStats{Peers: slices.Clone(r.peers)}
	}
	for _, s := range r.services {
		for _, b := range s.Backends {
			counted := r.counters[b.Address.Port()]
			counted.Service, counted.Address = s.Name, b.Address
			stats.Backends = append(stats.Backends, counted)
		}
		for _, extra := range r.peerOnly {
			if extra.Service == s.Name && !slices.ContainsFunc(s.Backends, func(b l4.Backend) bool { return b.Address == extra.Address }) {
				stats.Backends = append(stats.Backends, extra)
			}
		}
	}
	return stats, nil
}

func (r *recorder) SparePorts() (l4.SparePorts, error) { return l4.SparePorts{}, nil }

func (r *recorder) RefusesUDP(context.Context, netip.AddrPort, netip.AddrPort) (bool, error) {
	return false, nil
}

func (r *recorder) Flows(string) iter.Seq2[l4.Flow, error] {
	return func(func(l4.Flow, error) bool) {}
}

func (r *recorder) with(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// connect sets the connections of the backends on ports 1, 2 and so on.
func (r *recorder) connect(connections ...int) {
	r.with(func() {
		r.counters = map[uint16]l4.BackendStats{}
		for i, n := range connections {
			r.counters[uint16(i+1)] = l4.BackendStats{Connections: n}
		}
	})
}

// expect takes each service's backends as port=weight, or port=reset reason.
func (r *recorder) expect(t *testing.T, want ...string) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	var got []string
	for _, s := range r.services {
		var words []string
		for _, b := range s.Backends {
			effect := string(b.Reset)
			if effect == "" {
				effect = fmt.Sprint(b.Weight)
			}
			words = append(words, fmt.Sprintf("%d=%s", b.Address.Port(), effect))
		}
		got = append(got, strings.Join(words, " "))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the data path has %q, want %q", got, want)
	}
}

// proxyRecorder is a real proxy that remembers its config, and whose counters a
// test can set. cmd/lbd sends requests through one.
type proxyRecorder struct {
	*l7.Proxy
	mu     sync.Mutex
	config l7.Config
	stats  l7.Stats
}

func proxyOf(c *node) *proxyRecorder { return c.proxy.(*proxyRecorder) }

func (p *proxyRecorder) Apply(cfg l7.Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config = cfg
	return p.Proxy.Apply(cfg)
}

func (p *proxyRecorder) Stats() l7.Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

func (p *proxyRecorder) Loads(pools ...string) []l7.BackendStats {
	return slices.DeleteFunc(slices.Clone(p.Stats().Backends), func(b l7.BackendStats) bool { return !slices.Contains(pools, b.Pool) })
}

func (p *proxyRecorder) count(stats l7.Stats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats = stats
}

// expect takes each pool as in "p: 1=100 2=reset".
func (p *proxyRecorder) expect(t *testing.T, want ...string) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	var got []string
	for _, proxied := range p.config.Pools {
		words := []string{proxied.Name + ":"}
		for _, b := range proxied.Backends {
			effect := fmt.Sprint(b.Weight)
			if b.Reset {
				effect = "reset"
			}
			words = append(words, fmt.Sprintf("%d=%s", b.Address.Port(), effect))
		}
		got = append(got, strings.Join(words, " "))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the proxy has %q, want %q", got, want)
	}
}
