package daemon

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/pool"
)

// controller moves data one way: from the config, the probes and the cluster,
// through [pool.Decide], to the two tiers.
type controller struct {
	tiers  tiers
	log    *slog.Logger
	probes *probes
	// news has a value when the cluster may have something new to say.
	news chan struct{}
	// turned has a value when the controller has decided since it was last taken.
	turned chan struct{}
	readiness

	mu sync.Mutex
	plan
	traffic  traffic
	applyErr error // set while a tier lags behind the groups
	syncErr  error // set while the data path lags behind node.sync
	statsErr error
	cluster  cluster
	memory   *memory
	local    localRequests
	// bequest serves the first configure alone.
	bequest bequest
}

func newController(t tiers, log *slog.Logger) *controller {
	return &controller{
		tiers: t, log: log, probes: newProbes(), memory: newMemory(),
		news: make(chan struct{}, 1), turned: make(chan struct{}, 1), readiness: readiness{changed: make(chan struct{}, 1)},
	}
}

// nudge leaves a value in a channel with room for one, unless there is one already.
func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// configure puts cfg in force. On an error, everything stays as it was.
func (c *controller) configure(cfg *config.Config) error {
	client, err := c.newClient(cfg)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.rehearseSync(cfg.Node.Sync); err != nil {
		return err
	}
	now := time.Now()
	next := plan{config: cfg, groups: newGroups(cfg, c.plan, c.bequest.over(c.tiers.path), now), keyrings: newKeyrings(cfg)}
	for _, g := range next.groups {
		c.bequest.seed(g, now)
		g.resume(next, c.memory)
		g.requests = c.requests(g.config, now)
		g.decide(nil, c.traffic, now)
	}
	if err := c.tiers.replace(next); err != nil {
		return err
	}
	for _, g := range next.groups {
		logChanges(c.log, g.config.Name, c.snapshot(g.config.Name), g.snapshot)
	}
	c.plan, c.applyErr, c.bequest = next, nil, bequest{}
	c.sync()
	c.probes.watch(c.groups)
	c.memory.narrow(cfg.Pools)
	c.useClient(client)
	c.warnOfIdleRequests()
	if client != nil {
		nudge(c.news) // remembered backends may be waiting to be admitted
	}
	return nil
}

// run decides on each report and each tick, until ctx ends.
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
		case <-c.news:
			c.step()
		case <-ticker.C:
			c.readTraffic()
			c.step()
		}
		nudge(c.turned)
	}
}

func (c *controller) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.probes.watch(nil)
	c.useClient(nil)
}

func (c *controller) readTraffic() {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, err := c.tiers.read()
	if err == nil {
		c.traffic = c.traffic.next(r, time.Now())
	} else if c.statsErr == nil && !c.stopping.Load() {
		c.log.Error("cannot follow the traffic; will keep trying", "error", err)
	}
	c.statsErr = err
}

// step decides every pool afresh, and applies the result if it is news.
func (c *controller) step() {
	c.mu.Lock()
	defer c.mu.Unlock()
	reports, now := c.probes.take(), time.Now()
	changed, regrouped, probed := false, false, true
	for _, g := range c.groups {
		before := g.snapshot
		c.hear(g)
		g.requests = c.requests(g.config, now)
		discovered := c.discover(g, now)
		adopted := c.knowsMembers(g) && g.adoptGuests(c.traffic.reading, now)
		g.decide(reports[g.config.Name], c.traffic, now)
		logChanges(c.log, g.config.Name, before, g.snapshot)
		changed = changed || adopted || !sameEffect(before, g.snapshot)
		regrouped = regrouped || discovered || adopted || len(g.snapshot.Backends) < len(before.Backends)
		probed = probed && g.snapshot.Probed() && !g.found.awaited
	}
	c.groups = slices.DeleteFunc(c.groups, (*group).finished)
	if changed || c.applyErr != nil {
		c.apply()
	}
	if c.syncErr != nil {
		c.sync()
	}
	c.steer()
	if regrouped {
		c.probes.watch(c.groups)
	}
	c.turn(c.applyErr)
	if probed && c.applyErr == nil {
		c.probed.Store(true)
	}
	if c.probed.Load() && c.syncErr == nil && c.tiers.path.Joined() && !c.joined.Swap(true) {
		c.log.Info("ready")
		nudge(c.changed)
	}
}

func (c *controller) apply() {
	err := c.tiers.update(c.plan)
	switch {
	case err != nil && c.applyErr == nil && !c.stopping.Load():
		c.log.Error("cannot update the data path; will keep trying", "error", err)
	case err == nil && c.applyErr != nil:
		c.log.Info("the data path is up to date again")
	}
	c.applyErr = err
}
