package daemon

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// proxyRecorder is a real proxy that remembers its config, and whose counters a
// test can set. cmd/lbd sends requests through one.
type proxyRecorder struct {
	*l7.Proxy
	mu     sync.Mutex
	config l7.Config
	stats  l7.Stats
}

func proxyOf(c *controller) *proxyRecorder { return c.tiers.proxy.(*proxyRecorder) }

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
	for _, pool := range p.config.Pools {
		words := []string{pool.Name + ":"}
		for _, b := range pool.Backends {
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

// proxying gives percent of cfg's flows to the L7 tier, and a route to each of others' pools.
func proxying(cfg *config.Config, percent int, others ...*config.Config) *config.Config {
	proxy := &model.L7{Select: model.Select{Percent: percent}}
	for _, other := range others {
		p := other.Pools[0]
		cfg.Pools, proxy.Routes = append(cfg.Pools, p), append(proxy.Routes, l7.Route{Name: p.Name, Pool: p.Name})
	}
	cfg.Services[0].L7 = proxy
	return cfg
}

// clientsOn is a reading in which web has n clients on one backend.
func clientsOn(pool string, port uint16, n int) l7.Stats {
	return l7.Stats{Backends: []l7.BackendStats{{Pool: pool, Address: loopback(port), Connections: map[string]int{"web": n}}}}
}

func TestBothTiersGetTheSameWeights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, cfg := &recorder{}, proxying(unprobed("p", 1, 2), 50)
		cfg.Pools[0].SlowStart, cfg.Pools[0].Backends[1].Weight = 10*time.Second, 0
		cfg.Pools = append(cfg.Pools, unprobed("unused", 3).Pools...)
		c, _ := start(t, path, cfg)
		time.Sleep(5100 * time.Millisecond)
		path.expect(t, "1=50 2=0")
		proxyOf(c).expect(t, "p: 1=50 2=0")
		time.Sleep(time.Minute)
		path.expect(t, "1=100 2=drain_timeout")
		proxyOf(c).expect(t, "p: 1=100 2=reset")
	})
}

func TestTheDataPathGivesNoFlowToAnL7OnlyPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		c, _ := start(t, path, proxying(unprobed("p", 1), 100))
		path.expect(t, "1=0")
		proxyOf(c).expect(t, "p: 1=100")
	})
}

func TestL7ClientsKeepARemovedBackendUntilItsDrainTimeout(t *testing.T) {
	for name, tc := range map[string]struct {
		next            *config.Config
		draining, reset string
		after           []string
	}{
		"backend removed": {proxying(unprobed("p", 1), 100, unprobed("q", 2)), "q: 2=100 3=0", "q: 2=100 3=reset", []string{"p", "q"}},
		"pool removed":    {proxying(unprobed("p", 1), 100), "q: 3=0", "q: 3=reset", []string{"p"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, _ := start(t, &recorder{}, proxying(unprobed("p", 1), 100, unprobed("q", 2, 3, 4)))
				proxy := proxyOf(c)
				proxy.count(clientsOn("q", 3, 7))
				mustConfigure(t, c, tc.next)
				time.Sleep(30 * time.Second)
				mustConfigure(t, c, tc.next) // which must not restart the clock
				proxy.expect(t, "p: 1=100", tc.draining)
				status, _ := c.Status()
				if last := status.Services[0].Backends[len(status.Services[0].Backends)-1]; last.Name != "b3" || last.L7 != 7 {
					t.Errorf("the service's last backend is %+v", last)
				}

				time.Sleep(31 * time.Second)
				proxy.expect(t, "p: 1=100", tc.reset)
				time.Sleep(3 * time.Second)
				status, _ = c.Status()
				var pools []string
				for _, p := range status.Pools {
					if pools = append(pools, p.Name); len(p.Backends) != 1 {
						t.Errorf("pool %s has %+v", p.Name, p.Backends)
					}
				}
				if !slices.Equal(pools, tc.after) {
					t.Errorf("the pools are %q, want %q", pools, tc.after)
				}
			})
		})
	}
}

func TestAReloadThatEitherTierRefusesChangesNeither(t *testing.T) {
	for name, spoil := range map[string]func(*recorder, *config.Config){
		"l4": func(path *recorder, _ *config.Config) { path.with(func() { path.fault = errors.New("no room") }) },
		"l7": func(_ *recorder, cfg *config.Config) { cfg.Services[0].L7.GoAway.Chance = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path, next := &recorder{}, proxying(unprobed("q", 2), 50)
				c, _ := start(t, path, proxying(unprobed("p", 1), 50))
				spoil(path, next)
				if c.configure(next) == nil {
					t.Fatal("the reload succeeded")
				}
				path.expect(t, "1=100")
				proxyOf(c).expect(t, "p: 1=100")
			})
		})
	}
}

func TestStatesReachTheProxyWhileTheDataPathFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, cfg := &recorder{}, proxying(unprobed("p", 1), 50)
		cfg.Pools[0].SlowStart = 10 * time.Second
		c, _ := start(t, path, cfg)
		path.with(func() { path.fault = errors.New("no room") })
		time.Sleep(11 * time.Second)
		path.expect(t, "1=10")
		proxyOf(c).expect(t, "p: 1=100")
	})
}

// eagerPath diverts a connection in the midst of Apply.
type eagerPath struct {
	recorder
	conn net.Conn
}

func (p *eagerPath) Apply(services []l4.Service) error {
	go services[0].Divert.Start(p.conn, func() {})
	synctest.Wait()
	return nil
}

func TestANewServicesFirstConnectionIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		proxy := l7.New(l7.Options{})
		defer proxy.Close()
		c := newController(tiers{&eagerPath{conn: server}, proxy}, discard)
		mustConfigure(t, c, proxying(unprobed("p", 1), 100))
		if _, err := io.WriteString(client, "P"); err != nil {
			t.Errorf("the proxy did not read: %v", err)
		}
	})
}

func TestStatusAddsUpBothTiers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		c, _ := start(t, path, proxying(unprobed("p", 1, 2), 50, unprobed("q", 1)))
		path.connect(10, 10)
		proxyOf(c).count(clientsOn("p", 1, 20))
		status, _ := c.Status()
		var got []string
		for _, b := range status.Services[0].Backends {
			got = append(got, fmt.Sprintf("%s/%s %d %d %d %v", b.Pool, b.Name, b.Connections, b.Proxied, b.L7, b.Share))
		}
		if want := []string{"p/b1 30 20 20 0.75", "p/b2 10 0 0 0.25", "q/b1 0 0 0 0"}; !slices.Equal(got, want) || status.Pools[0].Skew != 1.5 {
			t.Errorf("got %q and skew %v, want %q and 1.5", got, status.Pools[0].Skew, want)
		}
	})
}

func TestRequestSkewCoversTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := start(t, &recorder{}, proxying(unprobed("p", 1, 2), 100))
		for i, step := range []struct {
			first, second uint64
			wait          time.Duration
			skew          float64
		}{{0, 0, 1500 * time.Millisecond, 1}, {300, 100, 8 * time.Second, 1.5}, {300, 100, 3 * time.Second, 1}, {300, 110, time.Second, 2}} {
			proxyOf(c).count(l7.Stats{Requests: []l7.RequestStats{{Pool: "p", Responses: []l7.ResponseStats{
				{Backend: loopback(1), Count: step.first}, {Backend: loopback(2), Count: step.second}, {Backend: netip.AddrPort{}, Count: 9},
			}}}})
			time.Sleep(step.wait)
			if status, _ := c.Status(); status.Pools[0].RequestSkew != step.skew {
				t.Errorf("step %d: skew %v, want %v", i, status.Pools[0].RequestSkew, step.skew)
			}
		}
	})
}
