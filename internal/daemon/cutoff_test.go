package daemon

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// defaultLag is the probeLag of the default health settings.
const defaultLag = 7 * time.Second

// pathSpan is evidence that lasts for a time, and the state at its end.
type pathSpan struct {
	reach  backendReach
	peer   bool
	length time.Duration
	want   pathState
}

func TestOnlyANodeThatAloneReachesNoBackendIsCutOff(t *testing.T) {
	const short, long = defaultLag - pool.Tick, defaultLag + pool.Tick
	healthy, cut := pathSpan{reachSome, true, time.Minute, pathFine}, pathSpan{reachNone, true, long, pathCutOff}
	for name, spans := range map[string][]pathSpan{
		"it reaches a backend again": {healthy, cut, {reachNone, true, time.Hour, pathCutOff}, {reachSome, true, pool.Tick, pathFine}},
		"no peer serves":             {healthy, {reachNone, false, time.Hour, pathFine}},
		"all backends fail and return, and the peer notices first only the second time": {
			healthy, {reachNone, true, short, pathFine}, {reachNone, false, time.Hour, pathFine}, {reachNone, true, short, pathFine}, healthy,
		},
		"one probe in a while gets through": {healthy, {reachNone, true, short, pathFine}, {reachSome, true, pool.Tick, pathFine}, {reachNone, true, short, pathFine}},
		"the peer hands over":               {healthy, cut, {reachNone, false, peerGrace - pool.Tick, pathCutOff}, {reachNone, true, pool.Tick, pathCutOff}},
		"the peer stops serving":            {healthy, cut, {reachNone, false, peerGrace, pathFine}},
		"a reload adds a backend":           {healthy, cut, {reachUnknown, true, short, pathCutOff}, {reachNone, true, pool.Tick, pathCutOff}},
		"it can no longer probe":            {healthy, cut, {reachUnknown, true, long, pathFine}},
		"it never could probe":              {healthy, {reachUnknown, true, time.Hour, pathFine}},
		"it starts cut off":                 {{reachUnknown, true, 2 * time.Second, pathUnproven}, {reachNone, true, 4 * time.Second, pathUnproven}, cut},
		"it starts, and then reaches one":   {{reachUnknown, true, time.Second, pathUnproven}, {reachSome, true, pool.Tick, pathFine}},
		"it starts as all backends fail":    {{reachNone, true, short, pathUnproven}, {reachNone, false, pool.Tick, pathFine}},
		"it starts, and cannot probe":       {{reachUnknown, true, short, pathUnproven}, {reachUnknown, true, time.Second, pathFine}},
	} {
		t.Run(name, func(t *testing.T) {
			var d cutOffDetector
			now, starting := time.Now(), true
			for i, span := range spans {
				before := d.state
				for end := now.Add(span.length); now.Before(end); now, starting = now.Add(pool.Tick), false {
					e := pathEvidence{reach: span.reach, lag: defaultLag, starting: starting}
					if span.peer {
						e.peer = elsewhere
					}
					if d.observe(e, now); d.state != before && d.state != span.want {
						t.Fatalf("span %d passed through state %d", i+1, d.state)
					}
				}
				if d.state != span.want {
					t.Fatalf("span %d ended in state %d, want %d", i+1, d.state, span.want)
				}
			}
		})
	}
}

// pretendToProbe stands in for the probes of a backend on another host.
func pretendToProbe(c *controller, reached bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups.list[0]
	g.config.Health.Interval, g.config.Health.Timeout = time.Second, 5*time.Second
	seen := &reachability{missed: lostProbes}
	if reached {
		seen = &reachability{reached: time.Now()}
	}
	c.probes.reachability = map[member]*reachability{{g.config.Name, elsewhere}: seen}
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
			expectStanding(t, c, unready, attracted...)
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
		if !c.started() {
			t.Error("systemd would wait for this node")
		}
		expect(defaultLag, "those of the peer "+elsewhere.String()+" do", false)
		if status, _ := c.Status(); !status.Sync.CutOff || !status.Sync.Peers[1].Serving {
			t.Errorf("status has %+v", status.Sync)
		}

		pretendToProbe(c, true)
		expect(time.Second, "", false, true)
		c.stopping.Store(true)
		expect(time.Second, "shutting down", false, true)
	})
}

func TestOnlyAReadyBackendOnTheNodeItselfKeepsItsTraffic(t *testing.T) {
	for weight, unready := range []string{"reach no backend", ""} {
		synctest.Test(t, func(t *testing.T) {
			cfg := unprobed("p", 1)
			cfg.Node.Sync, cfg.Pools[0].Backends[0].Weight = &config.Sync{}, uint32(weight)
			c, _ := start(t, &recorder{peers: []l4.PeerStats{{Address: elsewhere, Serving: true}}}, cfg)
			pretendToProbe(c, false)
			c.mu.Lock()
			c.probes.reachability[member{"p", loopback(1)}] = &reachability{local: true, reached: time.Now()}
			c.mu.Unlock()
			time.Sleep(2 * defaultLag)
			expectError(t, c.unready(), unready)
		})
	}
}
