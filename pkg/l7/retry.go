package l7

import (
	"errors"
	"math/rand/v2"
	"net/http"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

var errTryTimeout = errors.New("the backend did not answer in time")

// passage says which connection a try takes.
type passage uint8

const (
	shared passage = iota
	fresh
)

// pool returns the exchange's pool as it is now, or nil if that is gone.
func (x *exchange) pool() *pool { return x.client.worker.plan.pools[x.leg.Value().pool] }

// launch begins a try.
func (x *exchange) launch(over passage) {
	c, w, pool := x.client, x.client.worker, x.pool()
	if !pool.takesWork() {
		x.reply(noBackend, nil)
		return
	}
	if x.try == nil {
		pool.budget.Request(w.Now())
		x.try = &x.first
	} else {
		x.tried = append(x.tried, x.try.backend)
		x.try = new(try)
	}

	by, upgrade := shortRequests, x.head.Upgrade != ""
	switch {
	case pool.ofAPIServers() && watch.IsRequest(x.head):
		by = watches
		x.askUncompressed()
	case upgrade:
		by = longStreams
	}
	lane := lane{target: c.choose(x.leg.Value().pool, pool, by, x.tried), upgrade: upgrade, bare: pool.frontProxy && !x.vouched}
	*x.try = try{exchange: x, backend: lane.backend, measure: by}
	c.load(lane.backend, by, +1)
	if timeout := x.route.timeouts.BackendRequest; timeout > 0 {
		x.alarm = w.After(timeout, x.timeOut)
	}

	// A client that signs in its connection must find it open for its next request.
	if over == shared || c.connectionAuth {
		c.link(lane).Send(x.try)
		return
	}
	link := lane.open(w.poller)
	link.Send(x.try)
	link.Retire()
}

func (x *exchange) timeOut() {
	failure := stream.Failure{Err: errTryTimeout}
	if x.try.up == nil {
		failure.Fate = stream.Unsent
	}
	x.try.abandon(http2.ErrCodeCancel)
	x.recover(failure)
}

// recover follows a try that ended without a response.
func (x *exchange) recover(failure stream.Failure) {
	if x.pastDeadline() {
		x.reply(tooSlow, failure.Err)
		return
	}
	x.mayHaveRun = x.mayHaveRun || failure.Fate.MayHaveRun()
	if routine := x.try.up != nil && failure.Fate == stream.Unsent || failure.Fate == stream.Stale && policy.Idempotent(x.head.Method); !routine {
		x.client.worker.journal.backendFailed(x.try.backend, failure.Err)
	}
	timedOut := errors.Is(failure.Err, errTryTimeout)
	if step := x.decide(failure.Fate, x.route.retry.coversFailure(x.head.Method, timedOut)); step != policy.Stop {
		x.take(step, failure.Err)
		return
	}
	switch {
	case timedOut:
		x.reply(tooSlow, failure.Err)
	case x.cancelsCall(failure), x.seemsStale(failure):
		// The client knows best what that means: a gRPC client by its own clock, and the other by its request.
		x.commit(http.StatusBadGateway)
		x.cutShort(failure)
	case failure.Fate.MayHaveRun():
		x.reply(noAnswer, failure.Err)
	default:
		x.reply(notTaken, failure.Err)
	}
}

// seemsStale reports whether closing the client's connection with no answer would show it what happened:
// a connection that had served before closed under its request. HTTP/1.1 clients have rules for that.
func (x *exchange) seemsStale(failure stream.Failure) bool {
	return failure.Fate == stream.Stale && !x.head.Framed && x.client.reused
}

// turnDown reports whether a response is to be retried, and then sees to that.
func (x *exchange) turnDown(response *stream.Head) bool {
	if !x.route.retry.coversResponse(x.head.Method, response) || x.pastDeadline() {
		return false
	}
	step := x.decide(stream.MayHaveRun, true)
	if step == policy.Stop {
		return false
	}
	x.try.abandon(http2.ErrCodeCancel)
	x.take(step, nil)
	return true
}

// decide says what follows a failure. covered means that the route's policy retries its kind.
func (x *exchange) decide(fate stream.Fate, covered bool) policy.Step {
	failed := policy.Case{Fate: fate, Method: x.head.Method, Replayable: !x.body.dropped}
	if covered {
		failed.Retries = x.route.retry.Attempts
	}
	pool := x.pool()
	if !pool.takesWork() {
		return policy.Stop
	}
	return x.history.Next(failed, func() bool { return pool.budget.Retry(x.client.worker.Now()) })
}

// take carries out any step but Stop.
func (x *exchange) take(step policy.Step, cause error) {
	switch pool := x.pool(); step {
	case policy.Denied:
		pool.denied.Add(1)
		x.reply(overBudget, cause)
	case policy.Again:
		pool.retried.Add(1)
		x.alarm = x.client.worker.After(x.history.Wait(x.route.retry.Backoff, rand.Float64()), func() { x.launch(shared) })
	case policy.ResendAfresh:
		pool.resent.Add(1)
		x.launch(fresh)
	default:
		pool.resent.Add(1)
		x.launch(shared)
	}
}
