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

var errAttemptTimeout = errors.New("the backend did not answer in time")

// connChoice says which connection an attempt takes.
type connChoice uint8

const (
	shared connChoice = iota
	fresh
)

// pool returns the exchange's pool as it is now, or nil if that is gone.
func (x *exchange) pool() *pool { return x.client.worker.plan.pools[x.destination.Value().pool] }

// launch begins an attempt.
func (x *exchange) launch(over connChoice) {
	c, w, pool := x.client, x.client.worker, x.pool()
	if !pool.takesWork() {
		x.reply(noBackend, nil)
		return
	}
	if x.attempt == nil {
		pool.budget.Request(w.Now())
		x.attempt = &x.first
	} else {
		x.tried = append(x.tried, x.attempt.backend)
		x.attempt = new(attempt)
	}

	by, upgrade := shortRequests, x.head.Upgrade != ""
	switch {
	case pool.ofAPIServers() && watch.IsRequest(x.head):
		by = watches
		x.askUncompressed()
	case upgrade:
		by = longStreams
	}
	linkKey := linkKey{endpoint: c.choose(x.destination.Value().pool, pool, by, x.tried), upgrade: upgrade, withoutCertificate: pool.frontProxy && !x.identified}
	*x.attempt = attempt{exchange: x, backend: linkKey.backend, loadKind: by}
	c.load(linkKey.backend, by, +1)
	if timeout := x.route.timeouts.BackendRequest; timeout > 0 {
		x.alarm = w.After(timeout, x.timeOut)
	}

	// A client that signs in its connection must find it open for its next request.
	if over == shared || c.connectionAuth {
		c.link(linkKey).Send(x.attempt)
		return
	}
	link := linkKey.open(w.poller)
	link.Send(x.attempt)
	link.Retire()
}

func (x *exchange) timeOut() {
	failure := stream.Failure{Err: errAttemptTimeout}
	if x.attempt.up == nil {
		failure.Fate = stream.Unsent
	}
	x.attempt.abandon(http2.ErrCodeCancel)
	x.recover(failure)
}

// recover handles an attempt that ended without a response: it sends the request again, or answers the client.
func (x *exchange) recover(failure stream.Failure) {
	if x.pastDeadline() {
		x.reply(tooSlow, failure.Err)
		return
	}
	x.mayHaveRun = x.mayHaveRun || failure.Fate.MayHaveRun()
	if routine := x.attempt.up != nil && failure.Fate == stream.Unsent || failure.Fate == stream.Stale && policy.Idempotent(x.head.Method); !routine {
		x.client.worker.log.backendFailed(x.attempt.backend, failure.Err)
	}
	timedOut := errors.Is(failure.Err, errAttemptTimeout)
	if step := x.decide(failure.Fate, x.route.retry.coversFailure(x.head.Method, timedOut)); step != policy.Stop {
		x.take(step, failure.Err)
		return
	}
	switch {
	case timedOut:
		x.reply(tooSlow, failure.Err)
	case x.cancelsCall(failure), x.seemsStale(failure):
		// Pass the failure on as it came. A gRPC client judges it by its own deadline, and an HTTP/1.1 client by its method.
		x.commit(http.StatusBadGateway)
		x.cutShort(failure)
	case failure.Fate.MayHaveRun():
		x.reply(noAnswer, failure.Err)
	default:
		x.reply(notTaken, failure.Err)
	}
}

// seemsStale reports whether a reused backend connection closed under the request of an HTTP/1.1 client whose
// own connection is reused too. Such a client has its own rules for when to send the request again.
func (x *exchange) seemsStale(failure stream.Failure) bool {
	return failure.Fate == stream.Stale && !x.head.Framed && x.client.reused
}

// retryResponse reports whether a response is to be retried, and then sees to that.
func (x *exchange) retryResponse(response *stream.Head) bool {
	if !x.route.retry.coversResponse(x.head.Method, response) || x.pastDeadline() {
		return false
	}
	step := x.decide(stream.MayHaveRun, true)
	if step == policy.Stop {
		return false
	}
	x.attempt.abandon(http2.ErrCodeCancel)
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

// take carries out what decide has returned, unless that is Stop.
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
