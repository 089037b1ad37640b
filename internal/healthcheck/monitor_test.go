package healthcheck

import (
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

func TestFirstProbesAreSpreadOverAnIntervalAtMost(t *testing.T) {
	for _, c := range []struct {
		pools         int
		interval, gap time.Duration
	}{
		{2, time.Second, 5 * time.Millisecond},
		{500, time.Second, 2 * time.Millisecond},
		{500, time.Hour, 5 * time.Millisecond},
	} {
		pools := make([]Pool, c.pools)
		for i := range pools {
			pools[i] = Pool{Name: fmt.Sprint(i), Health: model.Health{Type: model.ProbeTCP, Interval: c.interval}}
			for port := range uint16(10) {
				pools[i].Targets = append(pools[i].Targets, Target{Address: netip.AddrPortFrom(netip.IPv6Loopback(), port)})
			}
		}
		delays := new(Monitor).stagger(pools)
		for i := range pools {
			if want := (time.Duration(i) * c.gap).Truncate(maxBatchWait); delays[i] != want {
				t.Fatalf("of %d pools probed every %v, number %d waits %v, want %v", c.pools, c.interval, i, delays[i], want)
			}
		}
	}
}

func TestConnectivityCountsOnlyOtherHosts(t *testing.T) {
	now := time.Now()
	remote := func(r reachability) *reachability {
		r.interval, r.timeout = time.Second, 5*time.Second
		return &r
	}
	lost, reached, local := remote(reachability{missed: lostProbes}), remote(reachability{reached: now}), &reachability{local: true, reached: now}
	for name, tc := range map[string]struct {
		backends []*reachability
		want     Connectivity
	}{
		"one answers":        {[]*reachability{lost, reached}, Connectivity{Reach: ReachSome, Lag: 7 * time.Second}},
		"a verdict is due":   {[]*reachability{lost, remote(reachability{})}, Connectivity{Reach: ReachUnknown, Lag: 7 * time.Second}},
		"only the local one": {[]*reachability{local, lost}, Connectivity{ReachNone, 7 * time.Second, []model.PoolBackend{{Pool: "0"}}}},
		"nothing is probed":  {},
	} {
		m := &Monitor{reachability: map[model.PoolBackend]*reachability{}}
		for i, r := range tc.backends {
			m.reachability[model.PoolBackend{Pool: fmt.Sprint(i)}] = r
		}
		if got := m.Connectivity(now); !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}

func TestPassesComeInBatchesAndFailuresAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMonitor(nil, slog.New(slog.DiscardHandler))
		m.Watch(nil)
		report := m.reportTo("web", nil)
		for _, step := range []struct {
			last pool.Outcome
			wait time.Duration
		}{{pool.Passed, maxBatchWait}, {pool.Failed, 0}, {pool.Passed, maxBatchWait}, {pool.Refused, 0}} {
			began := time.Now()
			for _, outcome := range []pool.Outcome{pool.Pending, pool.Passed, pool.Pending, step.last} {
				report(pool.Probe{Outcome: outcome})
			}
			<-m.Arrived()
			if waited, reports := time.Since(began), m.Take()["web"]; waited != step.wait || len(reports) != 4 {
				t.Errorf("%d reports that end in outcome %d came after %v, want 4 after %v", len(reports), step.last, waited, step.wait)
			}
		}
	})
}
