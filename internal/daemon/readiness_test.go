package daemon

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// expectStanding takes what /readyz says, or "" for ready, and all that Attract has been told.
func expectStanding(t *testing.T, c *controller, unready string, attracted ...bool) {
	t.Helper()
	expectError(t, c.unready(), unready)
	path := c.tiers.path.(*recorder)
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
		expectStanding(t, c, "peers' flows")
		path.with(func() { path.joining = false })
		time.Sleep(time.Second)
		expectStanding(t, c, "", true)

		// A reload that brings in sync must not move the VIP.
		path.with(func() { path.joining = true })
		mustConfigure(t, c, unprobed("p", 1, 2))
		time.Sleep(time.Second)
		expectStanding(t, c, "", true)

		c.stopping.Store(true)
		breakDataPath(c)
		time.Sleep(time.Minute)
		expectStanding(t, c, "shutting down", true)
	})
}

// breakDataPath has every update fail, and one due.
func breakDataPath(c *controller) {
	path := c.tiers.path.(*recorder)
	path.with(func() { path.fault = errors.New("no memory") })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apply()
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
		expectStanding(t, c, "", true)
		failFor(longestFailure + time.Second)
		expectStanding(t, c, "no memory", true, false)
		mend()
		expectStanding(t, c, "", true, false, true)
	})
}

func TestAStuckControllerGivesTheTrafficUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := boot(t, &recorder{}, t.TempDir(), unprobed("p", 1)).controller
		var excused atomic.Bool
		go c.watchForFaults(t.Context(), excused.Load)
		go c.attract(t.Context())
		c.step()
		excused.Store(true)
		time.Sleep(time.Minute)
		excused.Store(false)
		time.Sleep(longestStall - time.Second)
		expectStanding(t, c, "", true)
		time.Sleep(2 * time.Second)
		expectStanding(t, c, "decided nothing", true, false)
		c.step()
		time.Sleep(time.Second)
		expectStanding(t, c, "", true, false, true)
	})
}

func TestWhatAllNodesShareTakesNoTrafficAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := &recorder{}
		c, _ := start(t, path, clustered())
		unready := pod("a", 1)
		unready.Listing = pool.ListedUnready
		for _, endpoints := range [][]model.Endpoint{{pod("a", 1)}, {unready}, nil} {
			c.mu.Lock()
			c.memory.setEndpoints(someService, endpoints)
			c.mu.Unlock()
			time.Sleep(time.Minute)
			expectStanding(t, c, "", true)
		}
		path.expect(t, "")
	})
}

func TestStatusSaysWhichVIPsAreHeld(t *testing.T) {
	cfg := unprobed("p", 1)
	s := &cfg.Services[0]
	s.VIP, s.Listen, s.Sources = l4.VIPExternal, append(s.Listen, loopback(81)), append(s.Sources, elsewhere.Addr())
	cfg.Services = append(cfg.Services, model.Service{Name: "local", Listen: append(s.Listen[:0:0], loopback(82)), Pool: "p", VIP: l4.VIPLocal})
	status, err := boot(t, &recorder{}, t.TempDir(), cfg).Status()
	expectError(t, err, "")
	if vips := status.Services[0].VIPs; len(vips) != 2 || !vips[0].Held || vips[1].Held || status.Services[1].VIPs != nil {
		t.Errorf("the services are %+v", status.Services)
	}
}
