package daemon

import (
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l7"
)

func TestABackendThatWaitsForItsProbeIsNotSilent(t *testing.T) {
	ports := mutePorts(t, 2)
	cfg := unprobed("p", ports...)
	cfg.Pools[0].Health = model.Health{Type: model.ProbeTCP, Interval: time.Minute, Timeout: time.Minute, Rise: 1, DownAfter: 3 * time.Minute}
	proxy := &proxyRecorder{Proxy: l7.New(l7.Options{})}
	defer proxy.Close()
	c := newController(tiers{&recorder{}, proxy}, discard)
	mustConfigure(t, c, cfg)
	defer c.stop()

	// The decisions' clock runs ahead of the watchers', which so fall behind. Only one backend is heard again.
	began := time.Now()
	for now := began; now.Sub(began) < 5*time.Minute; now = now.Add(pool.Tick) {
		passed := []pool.Probe{{Address: loopback(ports[0]), Outcome: pool.Passed, Started: now, Heard: now}}
		if now.Equal(began) {
			passed = append(passed, pool.Probe{Address: loopback(ports[1]), Outcome: pool.Passed, Started: now, Heard: now})
		}
		c.stepGroups(c.groups.list, map[string][]pool.Probe{"p": passed}, now)
		if b := c.snapshot("p").Backends[1]; b.State != pool.Ready {
			t.Fatalf("after %v it is %s: %s", now.Sub(began), b.State, b.Reason)
		}
	}
}
