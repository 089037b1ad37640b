package l7

import (
	"hash/maphash"
	"runtime"

	"github.com/lbd/lbd/internal/handshake"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/spool"
)

// worker serves a share of the clients, over its own connections to backends. There is one worker for each
// processor. The loop's lock guards the worker, its clients and their exchanges.
type worker struct {
	*loop.Loop
	poller *socket.Poller
	log    *asyncLogger
	plan   *plan
	links  links
	counts counts
	// replay is the memory account for request bodies that are buffered only for a retry.
	replay *loop.Account
	// All workers share the next five fields.
	handshakes handshake.Slots
	limits     *limitTables
	spool      *spool.Dir
	auth       *authState
	mirrors    *mirrorState

	clients map[*client]struct{}
	watches map[*openWatch]struct{}
	copies  map[*mirrorCopy]struct{}
	// stopping is true after [Proxy.Dismiss], while each new client is asked to reconnect. closed is true after
	// [Proxy.Close].
	stopping, closed bool
}

func newWorkers(p *plan, log *asyncLogger, files *spool.Dir) []*worker {
	budget, handshakes := loop.NewBudget(limit.DefaultClientMemory), handshake.NewSlots(runtime.GOMAXPROCS(0))
	limits, auth, mirrors := newLimitTables(), newAuthState(), &mirrorState{warnings: newWarningLimiter(), seed: maphash.MakeSeed()}
	workers := make([]*worker, runtime.GOMAXPROCS(0))
	for i := range workers {
		l := loop.New(budget)
		workers[i] = &worker{
			Loop: l, poller: socket.NewPoller(l), replay: l.NewAccount(nil), handshakes: handshakes, log: log, plan: p, links: links{}, counts: newCounts(),
			clients: map[*client]struct{}{}, watches: map[*openWatch]struct{}{}, limits: limits, auth: auth, spool: files,
			mirrors: mirrors, copies: map[*mirrorCopy]struct{}{},
		}
		_ = workers[i].poller.Open() // If it fails, the first connection tries again.
	}
	return workers
}

// applyPlan switches the worker and its clients to a new plan.
func (w *worker) applyPlan(p *plan) {
	w.plan = p
	w.links.keepOnly(p.endpoints)
	for c := range w.clients {
		c.applyPlan(p)
	}
}

func (w *worker) dismissClients() {
	w.stopping = true
	for c := range w.clients {
		c.awaitFirstRequest()
		c.goAwayAndClose(GoAwayShutdown)
	}
}

func (w *worker) close() {
	w.closed = true
	for c := range w.clients {
		c.close()
	}
	for c := range w.copies {
		c.end(nil)
	}
}
