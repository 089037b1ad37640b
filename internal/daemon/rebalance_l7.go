package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// settleTime is how long the L7 tier's moved clients are waited for.
	settleTime = 5 * time.Second
	settlePoll = 50 * time.Millisecond
)

// levelL7 moves the connections and watches that can go without a failed request or a relist.
func (c *controller) levelL7(ctx context.Context, s model.Service, dryRun bool) ([]*levelling, error) {
	status, err := c.fitToRebalance(s)
	if err != nil {
		return nil, err
	}
	moves := c.tiers.proxy.Rebalance(s.Name, l7.RebalanceOptions{DryRun: dryRun})
	var all []*levelling
	for _, name := range poolsToLevel(s, status) {
		if s.L7.Balance == l7.PerConnection {
			all = append(all, newLevelling(s, name, admin.L7Connections, status, dryRun))
		}
		if p, _ := status.Pool(name); slices.ContainsFunc(p.Backends, func(b admin.Backend) bool { return b.Watches > 0 }) {
			all = append(all, newLevelling(s, name, admin.Watches, status, dryRun))
		}
	}
	for _, l := range all {
		l.addMoves(moves)
		if l.Moved() > 0 && !dryRun {
			c.log.Info("moved clients to rebalance", "service", s.Name, "pool", l.Pool, "measure", l.Measure, "moves", l.Moved())
		}
	}
	if dryRun {
		return all, nil
	}
	return all, c.settle(ctx, s, all)
}

// settle measures the loads again, until the moves show in them or the time is over.
func (c *controller) settle(ctx context.Context, s model.Service, all []*levelling) error {
	pending := slices.DeleteFunc(slices.Clone(all), func(l *levelling) bool { return l.Moved() == 0 })
	for start := time.Now(); len(pending) > 0 && time.Since(start) < settleTime; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(settlePoll):
		}
		status, err := c.Status()
		if err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, func(l *levelling) bool {
			l.measure(s, status)
			return l.settled()
		})
	}
	return nil
}
