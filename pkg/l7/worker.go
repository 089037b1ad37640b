package l7

import (
	"runtime"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
)

// worker serves a share of the clients, with connections to backends of its own.
// There is one for each processor. Its loop guards it and all that it serves.
type worker struct {
	*loop.Loop
	poller *socket.Poller
	log    *asyncLogger
	plan   *plan
	links  links
	counts counts
	// replay is charged for the bodies that are kept only to be sent again.
	replay *loop.Account
	// handshakes is shared by all workers.
	handshakes socket.Handshakes

	clients          map[*client]struct{}
	watches          map[*openWatch]struct{}
	stopping, closed bool
}

func newWorkers(p *plan, j *asyncLogger) []*worker {
	budget, handshakes := loop.NewBudget(limit.DefaultClientMemory), socket.NewHandshakes(runtime.GOMAXPROCS(0))
	workers := make([]*worker, runtime.GOMAXPROCS(0))
	for i := range workers {
		l := loop.New(budget)
		workers[i] = &worker{
			Loop: l, poller: socket.NewPoller(l), replay: l.NewAccount(nil), handshakes: handshakes, log: j, plan: p, links: links{}, counts: newCounts(),
			clients: map[*client]struct{}{}, watches: map[*openWatch]struct{}{},
		}
		_ = workers[i].poller.Open() // If it fails, the first connection tries again.
	}
	return workers
}

// follow puts a plan in force.
func (w *worker) follow(p *plan) {
	w.plan = p
	w.links.keepOnly(p.endpoints)
	for c := range w.clients {
		c.follow(p)
	}
}

func (w *worker) shutDown() {
	w.stopping = true
	for c := range w.clients {
		c.awaitFirstRequest()
		c.dismiss(GoAwayShutdown)
	}
}

func (w *worker) close() {
	w.closed = true
	for c := range w.clients {
		c.close()
	}
}
