package daemon

import (
	"iter"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

// probeSpacing is the most that one new member delays the first probes of later pools.
const probeSpacing = 500 * time.Microsecond

// probeWarningGap is the least time between two warnings of a kind.
const probeWarningGap = 10 * time.Second

// probes keeps a watcher on each member of each pool, and collects the reports.
type probes struct {
	path dataPath
	log  *slog.Logger
	// unsent spaces the warnings about probes that could not be made.
	unsent rate.Sometimes
	gate   *probe.Gate
	// skipped counts the probes left out since the last warning, and behind spaces those warnings.
	skipped atomic.Int64
	behind  rate.Sometimes
	// arrived has a value when reports may be waiting.
	arrived chan struct{}
	// watchers and byPool belong to whoever holds the controller's lock.
	watchers  map[watched]*probe.Watcher
	byPool    map[string][]*probe.Watcher
	datagrams datagramProbes

	mu      sync.Mutex
	reports map[string][]pool.Probe // by pool
	// reachability has an entry for each probed member. Whoever replaces the map holds the controller's lock too.
	reachability map[member]*reachability
}

// member is one backend of one pool.
type member struct {
	pool    string
	address netip.AddrPort
}

// watched is a member and the address that it is probed from, which is zero for the node's own.
type watched struct {
	member
	source netip.Addr
}

func newProbes(path dataPath, log *slog.Logger) *probes {
	p := &probes{
		path: path, log: log, unsent: rate.Sometimes{Interval: probeWarningGap}, behind: rate.Sometimes{Interval: probeWarningGap},
		arrived: make(chan struct{}, 1), reports: map[string][]pool.Probe{},
	}
	p.gate = probe.NewGate(p.warnOfSkipped)
	return p
}

func (p *probes) warnOfSkipped(count int) {
	p.skipped.Add(int64(count))
	p.behind.Do(func() {
		p.log.Warn("lbd is short of CPU and skips probes, so it sees failures later; give it more CPU or raise health.interval", "skipped", p.skipped.Swap(0))
	})
}

// watch makes the members of groups the ones that are probed.
func (p *probes) watch(groups []*group) {
	next, delays := map[watched]*probe.Watcher{}, p.stagger(groups)
	p.byPool = map[string][]*probe.Watcher{}
	nextReach := map[member]*reachability{}
	for _, g := range groups {
		for key := range g.watched() {
			prober := g.prober
			var reach *reachability
			if key.source.IsValid() {
				prober = prober.From(g.sources.to(probe.Target(g.config.Health, key.address), key.source))
			} else {
				reach = p.reachability[key.member]
				if reach == nil {
					reach = newReachability(key.address.Addr())
				}
				nextReach[key.member] = reach
			}
			w, ok := p.watchers[key]
			if ok {
				w.Use(prober)
			} else {
				w = p.gate.Watch(prober, key.address, delays[g], p.reportTo(key.pool, reach))
			}
			next[key] = w
			p.byPool[key.pool] = append(p.byPool[key.pool], w)
			delete(p.watchers, key)
		}
	}
	for _, w := range p.watchers {
		w.Stop()
	}
	p.watchers = next
	p.watchDatagrams(groups)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reachability = nextReach
}

// watched yields each member of a probed pool with each address that it is probed from.
func (g *group) watched() iter.Seq[watched] {
	return func(yield func(watched) bool) {
		if g.config.Health.Type == model.ProbeNone {
			return
		}
		for _, m := range g.members {
			// The node's own address is always among them.
			for _, source := range sourceAddresses(append(slices.Clip(m.Paths), pool.Path{})) {
				if !yield(watched{member{g.config.Name, m.Address}, source}) {
					return
				}
			}
		}
	}
}

// sameProbes reports whether two snapshots of a pool call for the same probes.
func sameProbes(a, b pool.Snapshot) bool {
	return slices.EqualFunc(a.Backends, b.Backends, func(a, b pool.Backend) bool {
		return a.Address == b.Address && a.Removed == b.Removed && a.Refusing == b.Refusing && slices.Equal(a.Sources, b.Sources)
	})
}

// stagger returns how long each pool's new members wait for their first probes, which is less than
// its interval. Thousands at one moment would hold up every answer, and again in each interval.
// A pool's own go together, so that a fault of them all leaves no last one with all the traffic.
func (p *probes) stagger(groups []*group) map[*group]time.Duration {
	ahead, total := map[*group]int{}, 0
	for _, g := range groups {
		for key := range g.watched() {
			if p.watchers[key] == nil {
				if _, ok := ahead[g]; !ok {
					ahead[g] = total
				}
				total++
			}
		}
	}
	delays := map[*group]time.Duration{}
	for g, members := range ahead {
		delays[g] = time.Duration(members) * min(probeSpacing, g.config.Health.Interval/time.Duration(total))
	}
	return delays
}

// reportTo queues each report for a pool, and also records it in reach. That is nil for
// datagram probes, and for probes from a NAT source.
func (p *probes) reportTo(poolName string, reach *reachability) probe.Report {
	return func(report pool.Probe) {
		if report.Outcome == pool.Unsent {
			p.unsent.Do(func() {
				p.log.Warn("this node lacks the means to probe; backends keep their states meanwhile", "pool", poolName, "address", report.Address, "error", report.Detail)
			})
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.reports[poolName] = append(p.reports[poolName], report)
		if reach != nil {
			reach.observe(report)
		}
		nudge(p.arrived)
	}
}

// withOverdue adds to a pool's reports one for each member whose probe is overdue.
func (p *probes) withOverdue(poolName string, reports []pool.Probe, now time.Time) []pool.Probe {
	for _, w := range p.byPool[poolName] {
		if report, overdue := w.Overdue(now); overdue {
			reports = append(reports, report)
		}
	}
	return reports
}

// take returns the reports since the last call, by pool.
func (p *probes) take() map[string][]pool.Probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	reports := p.reports
	p.reports = map[string][]pool.Probe{}
	return reports
}
