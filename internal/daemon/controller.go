package daemon

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/certs"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/ingressfile"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/pool"
)

// adoptedPatience is how long a restart waits for its first probes. A frozen backend
// may hold one out for longer than keepalived leaves the VIP on a node that is not ready.
const adoptedPatience = 4 * time.Second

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
	intake intake
	// failedRenewals holds the changed files that are not in use. It is nil until they have been looked at.
	failedRenewals atomic.Pointer[[]certs.Failure]

	mu sync.Mutex
	plan
	traffic  traffic
	failures failures
	sources  heldSources
	answers  answers
	cutOff   cutOffDetector
	applyErr error // set while a tier lags behind the groups
	syncErr  error // set while the data path lags behind node.sync
	statsErr error
	cluster  cluster
	memory   *memory
	local    localRequests
	began    time.Time
	// patientUntil is zero unless the start adopted states. Readiness then waits no longer for a probe.
	patientUntil time.Time
	// bequest serves the first configure alone.
	bequest bequest
}

func newController(t tiers, log *slog.Logger) *controller {
	return &controller{
		tiers: t, log: log, probes: newProbes(t.path, log), memory: newMemory(), failures: failures{},
		news: make(chan struct{}, 1), turned: make(chan struct{}, 1), readiness: readiness{changed: make(chan struct{}, 1)},
		began: time.Now(), intake: intake{news: make(chan struct{}, 1), store: ingressfile.New("", log)},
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
	c.intake.mu.Lock()
	defer c.intake.mu.Unlock()
	translated := c.intake.translator.Translate(c.intake.objects, ingressClasses(cfg))
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.prepareSync(cfg.Node.Sync); err != nil {
		return err
	}
	now := time.Now()
	next := newPlan(cfg, c.plan, c.bequest.over(c.tiers.path), now)
	for _, g := range next.groups.list {
		c.bequest.seed(g, now)
		g.resume(next, c.memory)
		c.decideUnprobed(g, now)
	}
	for _, g := range next.markOptional() {
		c.decideUnprobed(g, now)
	}
	next.ingress = c.nextIngresses(translated, next.layout, true, now)
	next.ingress.unlisted = c.intake.unknown(next.layout.classes)
	next.lendCertificates()
	if err := c.tiers.replace(next); err != nil {
		return err
	}
	for _, g := range next.groups.list {
		logChanges(c.log, g.config.Name, c.snapshot(g.config.Name), g.snapshot)
	}
	if c.config == nil && next.adopts() {
		c.patientUntil = now.Add(adoptedPatience)
	}
	if c.config != nil {
		logRemovedAllow(c.log, c.config.Services, cfg.Services)
	}
	logIngresses(c.log, c.ingress, next.ingress)
	c.plan, c.applyErr, c.bequest = next, nil, bequest{}
	c.sync()
	c.followSources(true)
	c.probes.watch(c.groups.list)
	c.memory.narrow(cfg.Pools)
	c.switchClient(client)
	c.warnOfIdleRequests()
	return nil
}

// switchClient has the pools and the Ingresses follow another client, which may be nil.
// The caller holds c.intake.mu and c.mu.
func (c *controller) switchClient(client *kube.Client) {
	c.useClient(client)
	for _, g := range c.groups.list {
		c.hear(g) // or a probe's report could make lbd ready before it knows what it awaits
	}
	c.intake.follow(sourceOf(client, c.layout.classes), c.layout.classes)
	if client != nil {
		nudge(c.news) // remembered backends may be waiting to be admitted
	}
}

// run decides on each report and each tick, until ctx ends.
func (c *controller) run(ctx context.Context) {
	ticker := time.NewTicker(pool.Tick)
	defer ticker.Stop()
	c.readTraffic() // since only growth from a first reading counts
	for {
		select {
		case <-ctx.Done():
			c.stop()
			return
		case <-c.probes.arrived:
			c.advance(reported)
		case <-c.news:
			c.advance(heard)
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

// occasion is what brings on a step. Each covers the pools of the one before.
type occasion int

const (
	reported occasion = iota // those with reports from their probes
	heard                    // those that follow the cluster
	ticked                   // all
)

// step decides every pool afresh, and applies the result if it is news.
func (c *controller) step() { c.advance(ticked) }

// advance is step for the pools that an occasion concerns.
func (c *controller) advance(on occasion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reports, now := c.probes.take(), time.Now()
	var groups []*group
	for _, g := range c.groups.list {
		if on == ticked || on == heard && (g.config.Endpoints != nil || g.config.Lease != nil) || reports[g.config.Name] != nil {
			groups = append(groups, g)
		}
	}
	moved := on == ticked && c.followSources(false)
	n, regrouped := c.stepGroups(groups, reports, now)
	if on == ticked && c.stepIngresses(now) {
		n.l7 = true
	}
	if c.applyErr != nil {
		c.apply()
	} else {
		c.update(n)
	}
	if c.syncErr != nil {
		c.sync()
	}
	c.steer()
	if regrouped || moved {
		c.probes.watch(c.groups.list)
	}
	c.turn(c.applyErr)
	if !c.probed.Load() && c.applyErr == nil && c.informed(now) {
		c.probed.Store(true)
	}
	starting := !c.joined.Load() && c.probed.Load() && c.syncErr == nil && c.tiers.path.Joined()
	if starting || on == ticked && c.joined.Load() {
		c.judgePath(starting, now)
	}
	if starting {
		c.joined.Store(true)
		if c.pathFault.Load() == nil && !c.noRoutes.Load() {
			c.log.Info("ready")
		}
		nudge(c.changed)
	}
}

// stepGroups decides some of the file's pools, and reports whether their members changed.
func (c *controller) stepGroups(groups []*group, reports map[string][]pool.Probe, now time.Time) (n news, regrouped bool) {
	before, swept := make([]pool.Snapshot, len(groups)), false
	for i, g := range groups {
		before[i] = g.snapshot
		c.hear(g)
		g.requests = c.requests(g.config, now)
	}
	regrouped = c.discover(groups, now)
	for i, g := range groups {
		adopted := c.knowsMembers(g) && g.adoptGuests(c.traffic.reading, now)
		resets := g.resets
		g.decide(c.probes.withOverdue(g.config.Name, reports[g.config.Name], now), c.traffic, now)
		logChanges(c.log, g.config.Name, before[i], g.snapshot)
		if adopted || !sameEffect(before[i], g.snapshot) || !maps.Equal(resets, g.resets) {
			n = news{l4: n.l4 || len(g.services) > 0, l7: n.l7 || g.proxied}
		}
		regrouped = regrouped || adopted || !sameProbes(before[i], g.snapshot)
		swept = swept || g.finished()
	}
	if swept {
		c.groups.sweep()
	}
	if n.l7 {
		// A canary fails open in the same step as the last backend of its route's own pool.
		if canaries := c.markOptional(); len(canaries) > 0 {
			_, more := c.stepGroups(canaries, nil, now)
			regrouped = regrouped || more
		}
	}
	return n, regrouped
}

// decideUnprobed decides a group with its drain requests, and no news from its probes.
func (c *controller) decideUnprobed(g *group, now time.Time) {
	g.requests = c.requests(g.config, now)
	g.decide(nil, c.traffic, now)
}

// informed reports whether the first probes and the API's first answers are in.
func (c *controller) informed(now time.Time) bool {
	patient := c.patientUntil.IsZero() || now.Before(c.patientUntil)
	for _, g := range c.groups.list {
		if g.found.awaited || patient && !g.snapshot.Probed() {
			return false
		}
	}
	return !c.intake.awaited.Load() || c.intake.remembered.Load() && now.Sub(c.began) >= adoptedPatience
}

// apply gives both tiers the whole plan.
func (c *controller) apply() { c.update(news{l4: true, l7: true}) }

func (c *controller) update(n news) {
	err := c.tiers.update(c.plan, n)
	switch {
	case err != nil && c.applyErr == nil && !c.stopping.Load():
		c.log.Error("cannot update the data path; will keep trying", "error", err)
	case err == nil && c.applyErr != nil:
		c.log.Info("the data path is up to date again")
	}
	c.applyErr = err
}
