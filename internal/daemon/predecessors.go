package daemon

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// maxPredecessors is how many old processes may go on. Any older one is told to stop.
	maxPredecessors = 8
	// reportLifetime is how long a report counts if no other follows and its process still exists.
	reportLifetime = 30 * time.Second
)

// predecessors holds the latest report of each process that has handed over and still runs.
type predecessors struct {
	mu    sync.Mutex
	byPID map[int]datedReport
}

type datedReport struct {
	admin.Report
	received time.Time
}

func (p *predecessors) record(reports ...admin.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byPID == nil {
		p.byPID = map[int]datedReport{}
	}
	for _, r := range reports {
		p.byPID[r.PID] = datedReport{r, time.Now()}
	}
}

// reports returns those that still count, the newest process's first.
func (p *predecessors) reports() (all []admin.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byPID, func(pid int, r datedReport) bool {
		return r.Exiting || time.Since(r.received) > reportLifetime || errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	})
	for _, r := range p.byPID {
		all = append(all, r.Report)
	}
	slices.SortFunc(all, func(a, b admin.Report) int { return cmp.Or(b.Since.Compare(a.Since), b.PID-a.PID) })
	return all
}

func (p *predecessors) status() (all []admin.Predecessor) {
	for _, r := range p.reports() {
		all = append(all, r.Summary())
	}
	return all
}

// awaitNone also returns when ctx ends.
func (p *predecessors) awaitNone(ctx context.Context) {
	for len(p.reports()) > 0 && ctx.Err() == nil {
		_ = sleep.For(ctx, stopPoll)
	}
}

// Report records what an old process holds, and tells it what has been decided of those backends.
func (d *daemon) Report(r admin.Report) (admin.Orders, error) {
	if r.PID <= 0 {
		return admin.Orders{}, errors.New("the report names no process")
	}
	d.predecessors.record(r)
	newer := slices.IndexFunc(d.predecessors.reports(), func(other admin.Report) bool { return other.PID == r.PID })
	d.mu.Lock()
	defer d.mu.Unlock()
	// A process that has handed over is stopping too, but the node is not.
	stopping := d.stopping.Load() && d.successor.Load() == nil
	return admin.Orders{Stop: stopping || newer >= maxPredecessors, L7: d.l7Orders(r.L7), L4: d.l4Orders(r.L4)}, nil
}

func (p plan) l7Orders(loads []admin.L7Load) (orders []admin.L7Order) {
	reported := map[member]bool{}
	for _, load := range loads {
		reported[member{load.Pool, load.Address}] = true
	}
	for _, g := range p.allGroups() {
		for i := range g.snapshot.Backends {
			if b := &g.snapshot.Backends[i]; b.DrainRequested || reported[member{g.config.Name, b.Address}] {
				_, reset := effect(b, g.ownPath(b.Address))
				orders = append(orders, admin.L7Order{Pool: g.config.Name, Address: b.Address, Drain: b.DrainRequested || b.Removed, Reset: reset != ""})
			}
		}
	}
	return orders
}

// l4Orders spares a backend that another service has, since a handover may have renamed the service.
func (p plan) l4Orders(loads []admin.L4Load) (orders []admin.L4Order) {
	if len(loads) == 0 {
		return nil
	}
	resets, held := map[target]l4.ResetReason{}, map[netip.AddrPort]bool{}
	for _, s := range p.config.Services {
		for _, b := range p.held[s.Name].forL4(s.Name) {
			resets[target{s.Name, b.Address}], held[b.Address] = b.Reset, true
		}
	}
	for _, load := range loads {
		reason := resets[target{load.Service, load.Address}]
		if !held[load.Address] {
			reason = l4.ResetRemoved
		}
		if reason != "" {
			orders = append(orders, admin.L4Order{Service: load.Service, Address: load.Address, Reason: string(reason)})
		}
	}
	return orders
}

// countingProxy adds what the old processes hold to the L7 tier's loads, so that status, the
// metrics and the pools' decisions all count it.
type countingProxy struct {
	httpProxy
	predecessors *predecessors
}

func (p countingProxy) Stats() l7.Stats {
	stats := p.httpProxy.Stats()
	stats.Backends = p.addTo(stats.Backends)
	return stats
}

func (p countingProxy) Loads(pools ...string) []l7.BackendStats {
	return p.addTo(p.httpProxy.Loads(pools...))
}

func (p countingProxy) addTo(own []l7.BackendStats) []l7.BackendStats {
	reports := p.predecessors.reports()
	if len(reports) == 0 {
		return own
	}
	index := make(map[member]int, len(own))
	for i, b := range own {
		index[member{b.Pool, b.Address}] = i
	}
	for _, r := range reports {
		for _, load := range r.L7 {
			key := member{load.Pool, load.Address}
			if _, ok := index[key]; !ok {
				index[key] = len(own)
				own = append(own, l7.BackendStats{Pool: load.Pool, Address: load.Address, Connections: map[string]int{}})
			}
			sum := &own[index[key]]
			sum.Requests += load.Requests
			sum.Watches += load.Watches
			sum.Replies += load.Replies
			for service, n := range load.Connections {
				sum.Connections[service] += n
			}
		}
	}
	slices.SortFunc(own, func(a, b l7.BackendStats) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), a.Address.Compare(b.Address))
	})
	return own
}

// countingPath does the same for the L4 proxy's connections.
type countingPath struct {
	dataPath
	predecessors *predecessors
}

func (p countingPath) Stats() (l4.Stats, error) {
	stats, err := p.dataPath.Stats()
	held := map[target]int{}
	for _, r := range p.predecessors.reports() {
		for _, load := range r.L4 {
			held[target{load.Service, load.Address}] += load.Connections
		}
	}
	for i := range stats.Backends {
		b := &stats.Backends[i]
		n := held[target{b.Service, b.Address}]
		b.Connections, b.Proxied = b.Connections+n, b.Proxied+n
	}
	return stats, err
}
