package l7

import (
	"context"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/even"
	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

const (
	// drainPoll is the time between two looks at the clients that are awaited.
	drainPoll = 50 * time.Millisecond
	// firstRequest is how long [Proxy.AwaitRequests] expects a request from a new client.
	firstRequest = 500 * time.Millisecond
)

// Drain tells the present clients to reconnect, and ends their Kubernetes watches after a
// complete event. It returns once those clients have gone, or with ctx's error. Later clients
// are served as usual, so call it before the source of connections stops.
//
// client-go lists afresh after a very short watch. So Drain lets a watch reach an age of two
// seconds, and also waits until those that replace the ended ones have reached it.
func (p *Proxy) Drain(ctx context.Context) error {
	present := p.pickClients(func(w *worker) (all []*client) {
		for c := range w.clients {
			c.awaitFirstRequest()
			c.dismiss(GoAwayShutdown)
			all = append(all, c)
		}
		return all
	})
	var settled time.Time
	return poll(ctx, drainPoll, func() bool {
		if p.moveWatches(func(v *openWatch) bool { return v.client().lifecycle.dismissed && v.Endable(time.Now()) }) > 0 {
			settled = time.Now().Add(watch.MinAge)
		}
		return present.forget(func(*worker) func(*client) bool { return (*client).hasLeft }) && time.Now().After(settled)
	})
}

// AwaitRequests returns once the requests that are open now have ended, or with ctx's error.
// It leaves out Kubernetes watches. The clients that it waits for are asked to reconnect, so
// that they add no request to those. After [Proxy.Dismiss] it also waits for idle connections to close.
func (p *Proxy) AwaitRequests(ctx context.Context) error {
	busy := p.pickClients(func(w *worker) (all []*client) {
		idle := w.idleTest()
		for c := range w.clients {
			if !idle(c) {
				c.awaitFirstRequest()
				c.goAway(GoAwayShutdown)
				all = append(all, c)
			}
		}
		return all
	})
	return poll(ctx, drainPoll, func() bool { return busy.forget((*worker).idleTest) })
}

// CloseUnused closes the connections that have sent no request, so that none can begin one.
// Call it after [Proxy.Dismiss] and [Proxy.AwaitRequests], while no new connections come. It
// reports whether only Kubernetes watches are left, and may leave connections open if not.
func (p *Proxy) CloseUnused() (onlyWatches bool) {
	onlyWatches = true
	for _, w := range p.workers {
		w.Do(func() {
			idle := w.idleTest()
			for c := range w.clients {
				onlyWatches = onlyWatches && idle(c)
			}
			for c := range w.clients {
				if onlyWatches && !c.lifecycle.begun {
					c.close()
				}
			}
		})
	}
	return onlyWatches
}

// StopDismissing undoes [Proxy.Dismiss] for the clients that connect from now on.
func (p *Proxy) StopDismissing() {
	for _, w := range p.workers {
		w.Do(func() { w.stopping = false })
	}
}

// MoveWatches ends the Kubernetes watches of the clients that have been asked to reconnect,
// each after a complete event and over about four seconds in all. It goes on until ctx ends.
// Call it after [Proxy.GoAway], where another process has taken over the listener.
func (p *Proxy) MoveWatches(ctx context.Context) {
	pace := leavingFloor
	_ = poll(ctx, even.Round, func() bool { // it ends with ctx alone
		open, left := 0, 0
		for _, w := range p.workers {
			w.Do(func() { open += len(w.watches) })
		}
		pace = max(pace, (open+leavingShare-1)/leavingShare)
		p.moveWatches(func(v *openWatch) bool {
			due := left < pace && v.client().lifecycle.goAwaySent && v.Endable(time.Now())
			if due {
				left++
			}
			return due
		})
		return false
	})
}

// EndWatches ends every open Kubernetes watch after a complete event, however young it is.
func (p *Proxy) EndWatches() { p.endWatches() }

func (p *Proxy) endWatches() int { return p.moveWatches(func(*openWatch) bool { return true }) }

// moveWatches ends those that are due and not yet ending, and returns their number.
func (p *Proxy) moveWatches(due func(*openWatch) bool) (moved int) {
	for _, w := range p.workers {
		w.Do(func() {
			for v := range w.watches {
				if v.ending == "" && due(v) {
					v.move(GoAwayShutdown)
					moved++
				}
			}
		})
	}
	return moved
}

func (v *openWatch) client() *client { return v.attempt.exchange.client }

func (c *client) hasLeft() bool {
	_, present := c.worker.clients[c]
	return !present
}

// idleTest returns a test for clients that have only watches open, and are neither about to send
// their first request nor about to close. It is valid while the worker's lock is held.
func (w *worker) idleTest() func(*client) bool {
	watching, now := map[*client]int{}, time.Now()
	for v := range w.watches {
		watching[v.client()]++
	}
	return func(c *client) bool {
		switch {
		case c.hasLeft():
			return true
		case !c.lifecycle.begun:
			age := now.Sub(c.lifecycle.opened)
			return age >= firstRequestGrace || age >= firstRequest && !c.account.Unfinished()
		case c.open == 0:
			// Until it has closed it may send another request, or have yet to read its last response.
			return !c.lifecycle.dismissed
		}
		return c.open <= watching[c]
	}
}

// awaitedClients holds some clients of each worker.
type awaitedClients map[*worker][]*client

func (p *Proxy) pickClients(pick func(*worker) []*client) awaitedClients {
	picked := awaitedClients{}
	for _, w := range p.workers {
		w.Do(func() { picked[w] = pick(w) })
	}
	return picked
}

// forget drops the clients that pass their worker's test, and reports whether none is left.
func (a awaitedClients) forget(test func(*worker) func(*client) bool) bool {
	for w := range a {
		w.Do(func() { a[w] = slices.DeleteFunc(a[w], test(w)) })
		if len(a[w]) == 0 {
			delete(a, w)
		}
	}
	return len(a) == 0
}

// poll calls done at once and then at each interval, until it returns true or ctx ends.
func poll(ctx context.Context, interval time.Duration, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
	return nil
}
