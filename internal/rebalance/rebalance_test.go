package rebalance

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
}

// addBackend adds one on the next port to the first pool and the first service. With a weight of 0 it drains.
func addBackend(status *admin.Status, weight uint32, connections int) {
	p, s := &status.Pools[0], &status.Services[0]
	port := uint16(len(p.Backends) + 1)
	b := admin.Backend{Name: fmt.Sprint("b", port), Address: loopback(port), State: string(pool.Ready), Weight: weight, EffectiveWeight: float64(weight)}
	if b.Connections = connections; weight == 0 {
		b.State = string(pool.Draining)
	}
	p.Backends = append(p.Backends, b)
	s.Backends = append(s.Backends, admin.ServiceBackend{Pool: p.Name, Name: b.Name, Address: b.Address, Traffic: b.Traffic})
}

// round returns the shifts of the backends on ports 1 and 2.
func round(before, reset, after [2]int) []l4.Shift {
	return []l4.Shift{
		{Backend: loopback(1), Before: before[0], Reset: reset[0], After: after[0]},
		{Backend: loopback(2), Before: before[1], Reset: reset[1], After: after[1]},
	}
}

func TestRebalanceAtL4(t *testing.T) {
	hashed := func(s *model.Service, _ *admin.Status) { s.Forward = l4.DSR }
	halfway := round([2]int{20, 0}, [2]int{9, 0}, [2]int{15, 5})
	absent := round([2]int{20, 0}, [2]int{9, 0}, [2]int{11, 2})
	unmoved := round([2]int{20, 0}, [2]int{}, [2]int{20, 0})
	byLoad := func(first, second float64) func(*model.Service, *admin.Status) {
		return func(s *model.Service, status *admin.Status) {
			s.Balance, status.Services[0].Backends[0].Load, status.Services[0].Backends[1].Load = l4.LeastLoad, first, second
		}
	}
	for name, c := range map[string]struct {
		edit   func(*model.Service, *admin.Status)
		dryRun bool
		rounds [][]l4.Shift
		want   []string
	}{
		"hashed successors take rounds": {
			hashed, false, [][]l4.Shift{halfway, round([2]int{15, 5}, [2]int{4, 0}, [2]int{11, 9})},
			[]string{"skew 2.00 → 1.10", "b1           20     13     11", "Reset 13 connections", "least-conn, 9 would have done"},
		},
		"the rounds are bounded":       {hashed, false, slices.Repeat([][]l4.Shift{halfway}, hashedRounds), []string{"chance has left the rest"}},
		"a dry run warns of them":      {hashed, true, [][]l4.Shift{halfway}, []string{"Would reset 9", "several rounds"}},
		"no round while some are away": {hashed, false, [][]l4.Shift{absent}, []string{"Not back yet: 7. They will land by hash"}},
		"no second round for udp": {
			func(s *model.Service, status *admin.Status) { hashed(s, status); s.Protocol = l4.UDP }, false, [][]l4.Shift{halfway}, []string{"Reset 9"},
		},
		"placed successors take one": {nil, false, [][]l4.Shift{absent}, []string{"Not back yet: 7. On the lightest backends they make the skew 1.10"}},
		"too few":                    {nil, false, [][]l4.Shift{round([2]int{2, 1}, [2]int{}, [2]int{2, 1})}, []string{"skew 1.33\n", "too few to share out"}},
		"stuck":                      {nil, false, [][]l4.Shift{round([2]int{4, 0}, [2]int{}, [2]int{4, 0})}, []string{"Could not move 2 more"}},
		"even load":                  {byLoad(50, 52), false, [][]l4.Shift{unmoved}, []string{"skew 2.00  load skew 1.02", "Even already"}},
		"a busy client":              {byLoad(10, 90), false, [][]l4.Shift{unmoved}, []string{"load skew 1.80", "a few busy clients"}},
		"uneven load":                {byLoad(100, 0), true, [][]l4.Shift{halfway}, []string{"load skew 2.00", "9 connections, busy and quiet alike"}},
		"both tiers": {
			func(s *model.Service, _ *admin.Status) {
				s.L7 = &model.L7{Select: model.Select{Percent: 25}, Balance: l7.PerConnection}
			},
			false, [][]l4.Shift{absent}, []string{"l4 connections  skew 2.00", "to the L7 tier", "l7 connections  skew 1.00"},
		},
		"others' load": {
			func(_ *model.Service, status *admin.Status) {
				addBackend(status, 0, 5)
				status.Services = append(status.Services, admin.Service{Name: "other", Backends: status.Services[0].Backends})
			},
			true, [][]l4.Shift{halfway}, []string{"b3 is draining, so the 5 on it", "Service other also uses pool p"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				web := model.Service{Name: "web", Pool: "p", Forward: l4.NAT, Balance: l4.Maglev}
				status := admin.Status{Ready: true, Pools: []admin.Pool{{Name: "p"}}, Services: []admin.Service{{Name: "web"}}}
				addBackend(&status, 1, 20)
				addBackend(&status, 1, 0)
				if c.edit != nil {
					c.edit(&web, &status)
				}
				rounds := c.rounds
				rebalancer := Rebalancer{
					Status: func() (admin.Status, error) { return status, nil },
					L4: func(_ context.Context, _ string, options l4.RebalanceOptions) (next []l4.Shift, _ error) {
						if len(rounds) == 0 || options.DryRun != c.dryRun {
							t.Fatalf("an unexpected round, with %+v", options)
						}
						next, rounds = rounds[0], rounds[1:]
						return next, nil
					},
					L7:  func(string, l7.RebalanceOptions) []l7.Moves { return nil },
					Log: slog.New(slog.DiscardHandler),
				}

				report, err := rebalancer.Run(t.Context(), web, admin.RebalanceRequest{Service: "web", Reset: true, DryRun: c.dryRun})
				if err != nil || len(rounds) > 0 {
					t.Fatalf("error %v, with %d rounds left", err, len(rounds))
				}
				for _, want := range c.want {
					if !strings.Contains(report.Text(), want) {
						t.Errorf("%q is missing from:\n%s", want, report.Text())
					}
				}
			})
		})
	}
}
