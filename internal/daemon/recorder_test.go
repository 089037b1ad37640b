package daemon

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// recorder is a data path that outlives its controllers, as pinned maps do, and
// whose counters and faults a test can set. cmd/lbd tests the real one.
type recorder struct {
	mu       sync.Mutex
	services []l4.Service
	applies  int
	fault    error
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
	// guests are reported for as long as no Apply names them.
	guests []l4.BackendStats
	// rebalance stands in for Rebalance.
	rebalance func(l4.RebalanceOptions) ([]l4.Shift, error)
}

func (r *recorder) Apply(services []l4.Service) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault == nil {
		r.services, r.applies = services, r.applies+1
	}
	return r.fault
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
		for _, guest := range r.guests {
			if guest.Service == s.Name && !slices.ContainsFunc(s.Backends, func(b l4.Backend) bool { return b.Address == guest.Address }) {
				stats.Backends = append(stats.Backends, guest)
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

func (r *recorder) Rebalance(_ context.Context, _ string, options l4.RebalanceOptions) ([]l4.Shift, error) {
	return r.rebalance(options)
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

var discard = slog.New(slog.DiscardHandler)

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
}

// unprobed returns a config with one service, whose pool needs no sockets.
func unprobed(poolName string, ports ...uint16) *config.Config {
	p := model.Pool{Name: poolName, Health: model.Health{Type: model.ProbeNone}, DrainTimeout: time.Minute}
	p.RetryBudget = l7.RetryBudget{Interval: time.Second, MinInterval: time.Second}
	for _, port := range ports {
		p.Backends = append(p.Backends, model.Backend{Name: fmt.Sprint("b", port), Address: loopback(port), Weight: 1})
	}
	service := model.Service{Name: "web", Listen: []netip.AddrPort{loopback(80)}, Pool: poolName}
	return &config.Config{Services: []model.Service{service}, Pools: []model.Pool{p}}
}

func mustConfigure(t *testing.T, c *controller, cfg *config.Config) {
	t.Helper()
	if err := c.configure(cfg); err != nil {
		t.Fatal(err)
	}
}

// start runs a controller until stop is called or the test ends.
func start(t *testing.T, path *recorder, cfg *config.Config) (c *controller, stop func()) {
	t.Helper()
	proxy := &proxyRecorder{Proxy: l7.New(l7.Options{})}
	t.Cleanup(proxy.Close)
	c = newController(tiers{path, proxy}, discard)
	mustConfigure(t, c, cfg)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.run(ctx) })
	running.Go(func() { c.watchForFaults(ctx, func() bool { return false }) })
	running.Go(func() { c.sampleAnswers(ctx) })
	running.Go(func() { c.attract(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return c, stop
}
