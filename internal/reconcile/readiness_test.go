package reconcile_test

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/healthcheck"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// These mirror the limits of package readiness.
const longestFailure, longestStall = 10 * time.Second, 20 * time.Second

// expectReadiness takes what /readyz says, or "" for ready, and all that Attract has been told.
func expectReadiness(t *testing.T, c *node, unready string, attracted ...bool) {
	t.Helper()
	expectError(t, c.gate.Err(), unready)
	path := c.path.(*recorder)
	path.with(func() {
		if !slices.Equal(path.attracted, attracted) {
			t.Errorf("Attract got %v, want %v", path.attracted, attracted)
		}
	})
}

func TestAStartAndAStopWithdrawNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{joining: true}
		c, _ := start(t, path, unprobed("p", 1))
		time.Sleep(time.Minute)
		expectReadiness(t, c, "peers' flows")
		path.with(func() { path.joining = false })
		time.Sleep(time.Second)
		expectReadiness(t, c, "", true)

		// A reload that brings in sync must not move the VIP.
		path.with(func() { path.joining = true })
		c.load(unprobed("p", 1, 2))
		time.Sleep(time.Second)
		expectReadiness(t, c, "", true)

		c.gate.Stop()
		breakDataPath(c)
		time.Sleep(time.Minute)
		expectReadiness(t, c, "shutting down", true)
	})
}

// breakDataPath has every update fail, and one due.
func breakDataPath(c *node) {
	path := c.path.(*recorder)
	path.with(func() { path.fault = errors.New("no memory") })
	c.Reapply(true)
}

func TestOnlyALastingFailureGivesTheTrafficUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		c, _ := start(t, path, unprobed("p", 1))
		time.Sleep(time.Second)
		failFor := func(d time.Duration) {
			breakDataPath(c)
			time.Sleep(d)
		}
		mend := func() {
			path.with(func() { path.fault = nil })
			time.Sleep(time.Second)
		}
		for range 2 {
			failFor(longestFailure - time.Second)
			mend()
		}
		expectReadiness(t, c, "", true)
		failFor(longestFailure + time.Second)
		expectReadiness(t, c, "no memory", true, false)
		mend()
		expectReadiness(t, c, "", true, false, true)
	})
}

func TestAStuckReconcilerGivesTheTrafficUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := boot(t, &recorder{}, t.TempDir(), unprobed("p", 1))
		var busy atomic.Bool
		go c.gate.WatchForFaults(t.Context(), c.path.SetServing, busy.Load)
		go c.gate.Announce(t.Context(), c.path.Attract)
		c.step()
		busy.Store(true)
		time.Sleep(time.Minute)
		busy.Store(false)
		time.Sleep(longestStall - time.Second)
		expectReadiness(t, c, "", true)
		time.Sleep(2 * time.Second)
		expectReadiness(t, c, "decided nothing", true, false)
		c.step()
		time.Sleep(time.Second)
		expectReadiness(t, c, "", true, false, true)
	})
}

func TestWhatAllNodesShareTakesNoTrafficAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		c, _ := start(t, path, clustered())
		unready := pod("a", 1)
		unready.Listing = pool.ListedUnready
		for _, endpoints := range [][]model.Endpoint{{pod("a", 1)}, {unready}, nil} {
			c.cache.SetEndpoints(someService, endpoints)
			time.Sleep(time.Minute)
			expectReadiness(t, c, "", true)
		}
		path.expect(t, "")
	})
}

// defaultLag is the lag of the default health settings.
const defaultLag = 7 * time.Second

// pretendToProbe stands in for the probes of a backend on another host.
func pretendToProbe(c *node, reached bool, local ...model.PoolBackend) {
	seen := healthcheck.Connectivity{Reach: healthcheck.ReachNone, Lag: defaultLag, Local: local}
	if reached {
		seen.Reach = healthcheck.ReachSome
	}
	c.probes.connectivity.Store(&seen)
}

func TestACutOffNodeWithdrawsAndTellsItsPeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{joining: true, peers: []l4.PeerStats{{Address: netip.MustParseAddrPort("192.0.2.1:1")}, {Address: elsewhere, Serving: true}}}
		cfg := unprobed("p", 1)
		cfg.Node.Sync = &config.Sync{}
		c, _ := start(t, path, cfg)
		expect := func(after time.Duration, unready string, attracted ...bool) {
			t.Helper()
			time.Sleep(after)
			expectReadiness(t, c, unready, attracted...)
			path.with(func() {
				if path.serving != (unready == "") {
					t.Errorf("the peers are told that serving is %v", path.serving)
				}
			})
		}
		pretendToProbe(c, true)
		expect(time.Second, "peers' flows")

		pretendToProbe(c, false)
		path.with(func() { path.joining = false })
		expect(time.Second, "awaiting an answer from any backend")
		if !c.gate.Started() {
			t.Error("systemd would wait for this node")
		}
		expect(defaultLag, "those of the peer "+elsewhere.String()+" do", false)
		if status, _ := c.Status(); !status.Sync.CutOff || !status.Sync.Peers[1].Serving {
			t.Errorf("status has %+v", status.Sync)
		}

		pretendToProbe(c, true)
		expect(time.Second, "", false, true)
		c.gate.Stop()
		expect(time.Second, "shutting down", false, true)
	})
}

func TestOnlyAReadyBackendOnTheNodeItselfKeepsItsTraffic(t *testing.T) {
	for weight, unready := range []string{"reach no backend", ""} {
		synctest.Test(t, func(t *testing.T) {
			cfg := unprobed("p", 1)
			cfg.Node.Sync, cfg.Pools[0].Backends[0].Weight = &config.Sync{}, uint32(weight)
			c, _ := start(t, &recorder{peers: []l4.PeerStats{{Address: elsewhere, Serving: true}}}, cfg)
			pretendToProbe(c, false, model.PoolBackend{Pool: "p", Address: loopback(1)})
			time.Sleep(2 * defaultLag)
			expectError(t, c.gate.Err(), unready)
		})
	}
}
