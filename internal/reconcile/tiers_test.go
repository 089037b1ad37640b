package reconcile_test

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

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
				c.load(tc.next)
				time.Sleep(30 * time.Second)
				c.load(tc.next) // which must not restart the clock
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

func (p *eagerPath) ApplyPartial(services []l4.Service, _ func(l4.Service) bool) ([]l4.ServiceError, error) {
	go services[0].Divert.Start(p.conn, func() {})
	synctest.Wait()
	return nil, nil
}

func TestANewServicesFirstConnectionIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		boot(t, &eagerPath{conn: server}, t.TempDir(), proxying(unprobed("p", 1), 100))
		if _, err := io.WriteString(client, "P"); err != nil {
			t.Errorf("the proxy did not read: %v", err)
		}
	})
}

func TestTheL7TierIsToldWhichPoolIsTheAPI(t *testing.T) {
	cfg := unprobed("application", 1)
	cfg.Pools = append(cfg.Pools, unprobed("api", 2).Pools...)
	cfg.Services[0].L7 = &model.L7{Routes: []l7.Route{{Name: "r", Pool: "api"}}}
	cfg.Kubernetes = &config.Kubernetes{Pool: "api"}

	pools := proxyOf(boot(t, &recorder{}, t.TempDir(), cfg)).config.Pools
	if pools[0].APIServers || !pools[1].APIServers {
		t.Errorf("the pools are %+v", pools)
	}
}
