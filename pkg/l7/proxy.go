// Package l7 is an HTTP/1.1 and HTTP/2 reverse proxy that balances requests,
// splits canaries, retries within a budget, and runs each route's filters. It evens the
// load by asking clients to reconnect with GOAWAY, and by ending a Kubernetes watch after a
// complete event, so that its client resumes it on another server.
//
// It neither listens nor probes. The caller hands it connections with
// [Proxy.Serve], and tells it which backends take work with [Proxy.Apply].
package l7

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7/internal/spool"
)

// watchEndGrace is how long [Proxy.Shutdown] waits, after its context has ended, for Kubernetes watches to finish their
// current event.
const watchEndGrace = time.Second

// ErrClosed is what [Proxy.Apply] returns once the Proxy has been closed.
var ErrClosed = errors.New("the proxy is closed")

// Options holds what cannot change while a [Proxy] runs.
type Options struct {
	// Logger takes the access log, and warnings of backends that fail. Nil means
	// [slog.Default].
	Logger *slog.Logger
	// TempDir is the directory for the temporary files of [Buffering]. The files are unlinked, so a listing does not show
	// them. Empty means [os.TempDir].
	TempDir string
}

// Proxy serves client connections. It is safe for concurrent use.
type Proxy struct {
	// ctx is the parent of every backend's context. Ending it closes all connections to backends.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	log      *asyncLogger
	workers  []*worker
	inFlight inFlight

	// mu is taken before any worker's lock.
	mu   sync.Mutex
	plan *plan
	// backends holds the plan's backends, and removed backends that still have requests open.
	backends map[backendKey]*backend
	// rebalanceTimer starts each round of rebalancing. It is nil until a service enables rebalancing.
	rebalanceTimer *time.Timer
}

// New returns a Proxy with no services.
func New(options Options) *Proxy {
	p := &Proxy{log: newAsyncLogger(options.Logger), plan: &plan{}, backends: map[backendKey]*backend{}}
	p.inFlight.emptied.L = &p.inFlight
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.workers = newWorkers(p.plan, p.log, spool.NewDir(options.TempDir))
	return p
}

// Apply puts a Config in force for every request that begins after it returns.
// If it returns an error, nothing has changed. The Config's TLS settings must not
// be modified afterwards; all else is copied, unless [Config.Immutable] is set.
func (p *Proxy) Apply(config Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := config.check(p.plan); err != nil {
		return err
	}
	if p.ctx.Err() != nil {
		return ErrClosed
	}

	p.budget().SetLimit(cmp.Or(config.ClientMemoryBytes, limit.DefaultClientMemory))
	p.spool().SetLimit(cmp.Or(config.BodyFileBytes, limit.DefaultBodyFileBytes))
	previous := p.plan
	p.plan = p.newPlan(config)
	for _, w := range p.workers {
		w.Do(func() { w.applyPlan(p.plan) })
	}
	// Reset requests only after the workers have the new plan. Under the old plan, a request that is reset could be retried
	// on the same backend.
	p.endRequests(config, previous)
	p.prune()
	if p.rebalanceTimer == nil && (p.plan.movesWatches || p.plan.movesClients) {
		p.rebalanceTimer = time.AfterFunc(even.Round, p.rebalanceRound)
	}
	return nil
}

// GoAway asks every current client to reconnect, and closes nothing: an idle HTTP/1.1
// client is told in its next response. If another process has taken over the listener,
// call GoAway some time before [Proxy.Shutdown], which closes idle connections and so can race
// with a new request. Both methods wait up to five seconds for a new client's first request
// before they ask that client to reconnect.
func (p *Proxy) GoAway() {
	for _, w := range p.workers {
		w.Do(func() {
			for c := range w.clients {
				c.awaitFirstRequest()
				c.goAway(GoAwayShutdown)
			}
		})
	}
}

// Dismiss tells every current and future client to reconnect, and closes each connection when its open requests have ended.
// The Proxy stays open. Some listeners, such as that of package l4, finish stopping only once all their connections have
// closed. With such a listener, call Dismiss, then stop the listener, and then call [Proxy.Shutdown].
func (p *Proxy) Dismiss() {
	for _, w := range p.workers {
		w.Do(w.dismissClients)
	}
}

// Shutdown calls [Proxy.Dismiss], and closes the Proxy when the last client has
// gone. If ctx ends first, it gives Kubernetes watches a second to end after a
// complete event, resets all else, and returns ctx's error. The caller should have stopped
// accepting: a late connection is served only while another is still open.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.Dismiss()
	defer p.Close()
	if p.inFlight.closeIfEmpty() {
		return nil
	}
	emptied := make(chan struct{})
	go func() {
		p.inFlight.closeWhenEmpty()
		close(emptied)
	}()
	select {
	case <-emptied:
		return nil
	case <-ctx.Done():
	}

	var wait time.Duration
	if p.endWatches() > 0 {
		wait = watchEndGrace
	}
	select {
	case <-emptied:
	case <-time.After(wait):
	}
	return ctx.Err()
}

// Close resets every request, and returns when all connections are closed.
func (p *Proxy) Close() {
	for _, w := range p.workers {
		w.Do(w.close)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel(ErrClosed)
	for _, b := range p.backends {
		b.cancelRemoval()
	}
	p.inFlight.closeWhenEmpty()
	for _, w := range p.workers {
		w.poller.Close()
	}
	for _, w := range p.workers {
		w.Wait()
	}
	p.workers[0].auth.servers.Close()
	p.log.close()
}
