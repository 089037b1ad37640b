package daemon

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// round returns the shifts of the backends on ports 1 and 2.
func round(before, reset, after [2]int) []l4.Shift {
	return []l4.Shift{
		{Backend: loopback(1), Before: before[0], Reset: reset[0], After: after[0]},
		{Backend: loopback(2), Before: before[1], Reset: reset[1], After: after[1]},
	}
}

func TestRebalanceAtL4(t *testing.T) {
	hashed := func(cfg *config.Config) { cfg.Services[0].Forward = l4.DSR }
	halfway := round([2]int{20, 0}, [2]int{9, 0}, [2]int{15, 5})
	absent := round([2]int{20, 0}, [2]int{9, 0}, [2]int{11, 2})
	for name, c := range map[string]struct {
		edit   func(*config.Config)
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
			func(cfg *config.Config) { hashed(cfg); cfg.Services[0].Protocol = l4.UDP }, false, [][]l4.Shift{halfway}, []string{"Reset 9"},
		},
		"placed successors take one": {nil, false, [][]l4.Shift{absent}, []string{"Not back yet: 7. On the lightest backends they make the skew 1.10"}},
		"too few":                    {nil, false, [][]l4.Shift{round([2]int{2, 1}, [2]int{}, [2]int{2, 1})}, []string{"skew 1.33\n", "too few to share out"}},
		"stuck":                      {nil, false, [][]l4.Shift{round([2]int{4, 0}, [2]int{}, [2]int{4, 0})}, []string{"Could not move 2 more"}},
		"both tiers": {
			func(cfg *config.Config) {
				cfg.Services[0].L7 = &model.L7{Select: model.Select{Percent: 25}, Balance: l7.PerConnection}
			},
			false, [][]l4.Shift{absent}, []string{"l4 connections  skew 2.00", "to the L7 tier", "l7 connections  skew 1.00"},
		},
		"others' load": {
			func(cfg *config.Config) {
				cfg.Pools[0].Backends = append(cfg.Pools[0].Backends, model.Backend{Name: "b3", Address: loopback(3)})
				cfg.Services = append(cfg.Services, model.Service{Name: "other", Listen: []netip.AddrPort{loopback(81)}, Pool: "p"})
			},
			true, [][]l4.Shift{halfway}, []string{"b3 is draining, so the 5 on it", "Service other also uses pool p"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg, rounds := unprobed("p", 1, 2), c.rounds
				cfg.Services[0].Forward, cfg.Services[0].Balance = l4.NAT, l4.Maglev
				if c.edit != nil {
					c.edit(cfg)
				}
				path := &recorder{rebalance: func(options l4.RebalanceOptions) (next []l4.Shift, _ error) {
					if len(rounds) == 0 || options.DryRun != c.dryRun {
						t.Fatalf("an unexpected round, with %+v", options)
					}
					next, rounds = rounds[0], rounds[1:]
					return next, nil
				}}
				path.connect(20, 0, 5)
				controller, _ := start(t, path, cfg)
				time.Sleep(time.Second)

				report, err := controller.Rebalance(t.Context(), admin.RebalanceRequest{Service: "web", Reset: true, DryRun: c.dryRun})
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
