// Package healthcheck schedules the probes of all pools, and collects their reports.
// Package probe makes each probe, and package pool judges the reports.
package healthcheck

import (
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/internal/sleep"
)

const (
	// probeSpacing spreads out the first probes. A pool's first probes wait at most this long
	// for each new target in the pools before it.
	probeSpacing = 500 * time.Microsecond
	// Probes start in batches, since a process that wakes for each one spends much of its time on waking. The reports of probes
	// that pass are signalled in batches too, so that a pool is not decided twice for each probe. Any other outcome is
	// signalled at once. A batch lasts a fiftieth of the interval, and at most maxBatchWait.
	batchesPerInterval = 50
	maxBatchWait       = 20 * time.Millisecond
	// warningGap is the least time between two warnings of the same kind.
	warningGap = 10 * time.Second
)

// Pool lists the probes that one pool needs.
type Pool struct {
	Name   string
	Health model.Health
	Prober *probe.Prober
	// Targets holds the targets of the health probes. It is empty if the pool has none.
	Targets   []Target
	Datagrams []DatagramTarget
}

// Target is a backend and the address that it is probed from, which is zero for the node's own.
type Target struct {
	Address netip.AddrPort
	// Host is the host name that Address was resolved from, if any.
	Host   string
	Source probe.Source
}

type watcherKey struct {
	model.PoolBackend
	source netip.Addr
}

func (p *Pool) keyOf(t Target) watcherKey {
	return watcherKey{model.PoolBackend{Pool: p.Name, Address: t.Address}, t.Source.Addr}
}

func (p *Pool) batchTime() time.Duration {
	return min(maxBatchWait, p.Health.Interval/batchesPerInterval)
}

// Monitor runs the probes. Calls of its methods must not overlap.
type Monitor struct {
	path DataPath
	log  *slog.Logger
	// scheduler starts probes no faster than the process can handle them.
	scheduler *probe.Scheduler
	// skipped counts the probes that were skipped for lack of CPU since the last warning of skipped probes.
	skipped                 atomic.Int64
	warnSkipped, warnUnsent rate.Sometimes
	arrived                 chan struct{}
	watchers                map[watcherKey]*probe.Watcher
	byPool                  map[string][]*probe.Watcher
	datagrams               datagramProbes

	mu      sync.Mutex              // guards the remaining fields against the probes' goroutines
	reports map[string][]pool.Probe // by pool
	// batch is the timer that signals the queued reports after batchWait. It is nil until one of them starts it.
	batch     *time.Timer
	batchWait time.Duration
	// reachability has an entry for each backend that gets health probes.
	reachability map[model.PoolBackend]*reachability
}

// NewMonitor returns a monitor that probes nothing yet.
func NewMonitor(path DataPath, log *slog.Logger) *Monitor {
	m := &Monitor{
		path: path, log: log, warnSkipped: rate.Sometimes{Interval: warningGap}, warnUnsent: rate.Sometimes{Interval: warningGap},
		arrived: make(chan struct{}, 1), reports: map[string][]pool.Probe{},
	}
	m.scheduler = probe.NewScheduler(func(count int) {
		m.skipped.Add(int64(count))
		m.warnSkipped.Do(func() {
			log.Warn("lbd is short of CPU and skips probes, so it sees failures later; give it more CPU or raise health.interval", "skipped", m.skipped.Swap(0))
		})
	})
	return m
}

// Watch starts and stops probes, so that exactly those of the given pools run.
func (m *Monitor) Watch(pools []Pool) {
	watchers, delays := map[watcherKey]*probe.Watcher{}, m.stagger(pools)
	reached := map[model.PoolBackend]*reachability{}
	m.byPool = map[string][]*probe.Watcher{}
	now, batchWait := time.Now(), maxBatchWait
	for i, p := range pools {
		if len(p.Targets) > 0 {
			batchWait = min(batchWait, p.batchTime())
		}
		for _, t := range p.Targets {
			key, prober := p.keyOf(t), p.Prober.WithHost(t.Host)
			var reach *reachability
			if key.source.IsValid() {
				prober = prober.From(t.Source)
			} else {
				if reach = m.reachability[key.PoolBackend]; reach == nil {
					reach = newReachability(t.Address.Addr())
				}
				reach.interval, reach.timeout, reached[key.PoolBackend] = p.Health.Interval, p.Health.Timeout, reach
			}
			w, running := m.watchers[key]
			if running {
				w.Use(prober, now)
			} else {
				w = m.scheduler.Watch(prober, t.Address, now, delays[i], m.reportTo(p.Name, reach))
			}
			watchers[key], m.byPool[p.Name] = w, append(m.byPool[p.Name], w)
			delete(m.watchers, key)
		}
	}
	for _, w := range m.watchers {
		w.Stop()
	}
	m.watchers = watchers
	m.watchDatagrams(pools)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reachability, m.batchWait = reached, batchWait
}

// stagger returns how long each pool's new targets wait for their first probes, which is less than the pool's interval. Thousands
// of simultaneous probes would delay every answer, and would do so again in each interval. The targets of one pool start together,
// so that lbd notices at the same time if they all fail. Otherwise the last to be probed would briefly get all the traffic.
func (m *Monitor) stagger(pools []Pool) []time.Duration {
	ahead, total := make([]int, len(pools)), 0
	for i, p := range pools {
		ahead[i] = total
		for _, t := range p.Targets {
			if m.watchers[p.keyOf(t)] == nil {
				total++
			}
		}
	}
	delays := make([]time.Duration, len(pools))
	for i, p := range pools {
		spacing := min(probeSpacing, p.Health.Interval/time.Duration(max(total, 1)))
		delays[i] = (time.Duration(ahead[i]) * spacing).Truncate(p.batchTime())
	}
	return delays
}

// reportTo returns a function that queues each report for a pool, and also records it in reach.
// reach is nil for datagram probes, and for probes from a NAT source.
func (m *Monitor) reportTo(poolName string, reach *reachability) probe.Report {
	return func(report pool.Probe) {
		if report.Outcome == pool.Unsent {
			m.warnUnsent.Do(func() {
				m.log.Warn("this node lacks the means to probe; backends keep their states meanwhile", "pool", poolName, "address", report.Address, "error", report.Detail)
			})
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reports[poolName] = append(m.reports[poolName], report)
		if reach != nil {
			reach.observe(report)
		}
		switch {
		case report.Outcome != pool.Passed && report.Outcome != pool.Pending:
			sleep.Wake(m.arrived)
		case m.batch == nil:
			m.batch = time.AfterFunc(m.batchWait, func() { sleep.Wake(m.arrived) })
		}
	}
}

// Arrived returns a channel that is signalled when reports may be waiting. It may be called at any time.
func (m *Monitor) Arrived() <-chan struct{} { return m.arrived }

// Take returns the reports since the last call, by pool.
func (m *Monitor) Take() map[string][]pool.Probe {
	m.mu.Lock()
	defer m.mu.Unlock()
	reports := m.reports
	m.reports = map[string][]pool.Probe{}
	if m.batch != nil {
		m.batch.Stop()
		m.batch = nil
	}
	return reports
}

// Overdue returns a report for each of a pool's targets whose probe this node has not sent on time.
func (m *Monitor) Overdue(poolName string, now time.Time) (reports []pool.Probe) {
	for _, w := range m.byPool[poolName] {
		if report, overdue := w.Overdue(now); overdue {
			reports = append(reports, report)
		}
	}
	return reports
}
