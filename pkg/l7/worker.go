package l7

import (
	"runtime"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// A worker holds so many bytes for stalled streams, and so many more for replay.
const maxQueued, maxKept = 64 << 20, 64 << 20

// worker serves a share of the clients, with connections to backends of its own.
// There is one for each processor. Its loop guards it and all that it serves.
type worker struct {
	*loop.Loop
	journal *journal
	plan    *plan
	links   links
	counts  counts
	// kept is the memory that request bodies take.
	kept int

	clients          map[*client]struct{}
	watches          map[*watched]struct{}
	stopping, closed bool
}

func newWorkers(p *plan, j *journal) []*worker {
	workers := make([]*worker, runtime.GOMAXPROCS(0))
	for i := range workers {
		workers[i] = &worker{
			Loop: loop.New(maxQueued), journal: j, plan: p, links: links{}, counts: newCounts(),
			clients: map[*client]struct{}{}, watches: map[*watched]struct{}{},
		}
	}
	return workers
}

// follow puts a plan in force.
func (w *worker) follow(p *plan) {
	w.plan = p
	w.links.keepOnly(p.targets)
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
