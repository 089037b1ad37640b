package daemon

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// dataPath is the part of [l4.Balancer] that a controller drives.
type dataPath interface {
	Apply([]l4.Service) error
	Backends(l4.Protocol, netip.AddrPort) []l4.Backend
	Stats() (l4.Stats, error)
}

// controller moves data one way: from the config and the probes, through
// [pool.Decide], to the data path.
type controller struct {
	path   dataPath
	log    *slog.Logger
	probes *probes
	// probed is set once the first probes are in. It stays set across reloads,
	// so that adding a backend cannot make keepalived move the VIP.
	probed atomic.Bool
	// stopping is set once the data path may close at any moment.
	stopping atomic.Bool

	mu       sync.Mutex
	config   *config.Config
	groups   []*group // in the order of config.Pools
	traffic  traffic
	applyErr error // set while the data path lags behind the groups
	statsErr error
}

func newController(path dataPath, log *slog.Logger) *controller {
	return &controller{path: path, log: log, probes: newProbes()}
}

// ready is what /readyz answers. It never waits for a reload.
func (c *controller) ready() bool {
	return c.probed.Load() && !c.stopping.Load()
}

// configure puts cfg in force. On an error, everything stays as it was.
func (c *controller) configure(cfg *config.Config) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	groups := make([]*group, len(cfg.Pools))
	for i, p := range cfg.Pools {
		groups[i] = newGroup(p, cfg.Services, c.path, now)
		groups[i].snapshot = snapshotOf(c.groups, p.Name)
		groups[i].decide(nil, c.traffic, now)
	}
	if err := c.path.Apply(desired(cfg, groups)); err != nil {
		return err
	}
	for _, g := range groups {
		logChanges(c.log, g.config.Name, snapshotOf(c.groups, g.config.Name), g.snapshot)
	}
	c.config, c.groups, c.applyErr = cfg, groups, nil
	c.probes.watch(groups)
	return nil
}

// run decides on each probe report and each tick, until ctx ends.
func (c *controller) run(ctx context.Context) {
	ticker := time.NewTicker(pool.Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			c.stop()
			return
		case <-c.probes.arrived:
			c.step()
		case <-ticker.C:
			c.readTraffic()
			c.step()
		}
	}
}

func (c *controller) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.probes.watch(nil)
}

func (c *controller) readTraffic() {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats, err := c.path.Stats()
	if err == nil {
		c.traffic = c.traffic.next(stats, time.Now())
	} else if c.statsErr == nil && !c.stopping.Load() {
		c.log.Error("cannot read the data path's counters; will keep trying", "error", err)
	}
	c.statsErr = err
}

// step decides every pool afresh, and applies the result if it is news.
func (c *controller) step() {
	c.mu.Lock()
	defer c.mu.Unlock()
	reports, now := c.probes.take(), time.Now()
	changed, shrunk, probed := false, false, true
	for _, g := range c.groups {
		before := g.snapshot
		g.decide(reports[g.config.Name], c.traffic, now)
		logChanges(c.log, g.config.Name, before, g.snapshot)
		changed = changed || !sameEffect(before, g.snapshot)
		shrunk = shrunk || len(g.snapshot.Backends) < len(before.Backends)
		probed = probed && g.snapshot.Probed()
	}
	if changed || c.applyErr != nil {
		c.apply()
	}
	if shrunk {
		c.probes.watch(c.groups)
	}
	if probed && c.applyErr == nil && !c.probed.Swap(true) {
		c.log.Info("ready")
	}
}

func (c *controller) apply() {
	err := c.path.Apply(desired(c.config, c.groups))
	switch {
	case err != nil && c.applyErr == nil && !c.stopping.Load():
		c.log.Error("cannot update the data path; will keep trying", "error", err)
	case err == nil && c.applyErr != nil:
		c.log.Info("the data path is up to date again")
	}
	c.applyErr = err
}

func desired(cfg *config.Config, groups []*group) []l4.Service {
	services := make([]l4.Service, len(cfg.Services))
	for i, s := range cfg.Services {
		services[i] = findGroup(groups, s.Pool).desired(s)
	}
	return services
}

// findGroup returns nil if no pool has that name.
func findGroup(groups []*group, name string) *group {
	if i := slices.IndexFunc(groups, func(g *group) bool { return g.config.Name == name }); i >= 0 {
		return groups[i]
	}
	return nil
}

func snapshotOf(groups []*group, name string) pool.Snapshot {
	if g := findGroup(groups, name); g != nil {
		return g.snapshot
	}
	return pool.Snapshot{}
}
