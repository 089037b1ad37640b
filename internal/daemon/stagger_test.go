package daemon

import (
	"fmt"
	"net/netip"
	"testing"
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
		groups := make([]*group, c.pools)
		for i := range groups {
			groups[i] = &group{config: model.Pool{Name: fmt.Sprint(i), Health: model.Health{Type: model.ProbeTCP, Interval: c.interval}}}
			for port := range uint16(10) {
				groups[i].members = append(groups[i].members, pool.Member{Address: netip.AddrPortFrom(netip.IPv6Loopback(), port)})
			}
		}
		delays := new(probes).stagger(groups)
		for i, g := range groups {
			if want := time.Duration(i) * c.gap; delays[g] != want {
				t.Fatalf("of %d pools probed every %v, number %d waits %v, want %v", c.pools, c.interval, i, delays[g], want)
			}
		}
	}
}
