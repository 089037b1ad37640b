package l7

import (
	"cmp"
	"net/http"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/identity"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/ratelimit"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// statusClientLeft is counted for a request whose client left before any response, as in nginx.
const statusClientLeft = 499

// exchange is a request and its response, from the request's head (its request line and headers) until both have ended. The
// client's stream, in the field down, calls the exchange as its [stream.Peer] to deliver the request. In the same way, a
// backend's stream calls an [attempt] to deliver the response.
type exchange struct {
	client      *client
	down        stream.Peer
	began       time.Time
	route       *route
	destination destination
	origin      requestOrigin
	// filters holds the filters that have not run yet.
	filters []filter
	// state is nil until a filter needs it. See [exchange.filterState].
	state *filterState
	// head is the request's head. It is nil once the response has begun, because no further attempt can follow.
	head *stream.Head
	// original holds the host and target that the client sent, which a filter may rewrite in head. It is cleared together with head.
	original requestURL
	body     body
	// headBytes is how much the request's head and trailers have added to the client's memory account.
	headBytes int

	// attempt is the latest attempt. The first attempt is stored in first, which saves an allocation.
	attempt *attempt
	first   attempt
	// tried holds the backends of the attempts that failed.
	tried []*backend
	// history records the earlier retries, from which the next retry and its backoff are decided.
	history policy.History
	// newSession is the session cookie that the response is to set. It is nil unless the latest attempt starts a
	// [SessionPersistence] session, or moves one to another backend.
	newSession *newSession
	// requestTimer enforces [Timeouts.Request].
	requestTimer *loop.Timer
	// attemptTimer enforces [Timeouts.BackendRequest] during an attempt, and times the backoff between attempts.
	attemptTimer *loop.Timer
	// firstAttemptAt is the exchange's age when its first attempt began.
	firstAttemptAt time.Duration

	// rateKey is the key of the last [RateLimit] that has counted the request.
	rateKey ratelimit.Key

	// errorPage is the exchange that has taken over the client's stream, if any. See [exchange.replyWithErrorPage].
	errorPage *exchange

	// accessEntry is nil without an access log.
	accessEntry *accessEntry
	interims    uint8
	// paused means that a filter has suspended the request. See [exchange.pause].
	paused bool
	// mayHaveRun is true once some backend may have processed the request.
	mayHaveRun bool
	// identified means that the proxy has put a verified client identity in the X-Remote-* headers. See [FrontProxy].
	identified bool
	// responseEnded means that the whole response has been passed to the client's stream.
	responseEnded bool
	// done means that the exchange has finished and released its resources.
	done bool
}

// Headers begins the request.
func (x *exchange) Headers(head *stream.Head, end bool) {
	c := x.client
	x.origin = c.origin.setForwardedHeaders(head)
	x.head, x.original, head.Account = head, requestURL{head.Authority, head.Target}, c.account
	x.body = body{limit: c.service.Limits.ReplayBytes, absent: end, ended: end}
	x.findRoute(anyRoute)
	if x.route.yields {
		x.yieldIfUnavailable()
	}
	if c.service.forwardsIdentity {
		x.identify()
	}
	x.chargeHead(headCost + head.Memory)
	if len(head.Target)+head.Fields.Size() > maxSharedHead {
		c.isolate()
	}
	head.ConnectionAuth = head.Fields.AuthenticateConnection()
	if head.ConnectionAuth {
		c.markConnectionAuth()
	}
	if c.service.AccessLog && !x.route.skipAccessLog {
		x.accessEntry = newAccessEntry(c.remote, head)
	}

	switch {
	case c.service.requiresCertificate() && !c.caller.HasCertificate():
		x.reply(noCertificate, nil)
	case c.isMisdirected(head.Authority):
		x.reply(misdirected, nil)
	case head.Method == http.MethodConnect:
		x.reply(noTunnels, nil)
	default:
		x.startRequestTimer()
		x.runFilters()
	}
}

func (x *exchange) startRequestTimer() {
	if timeout := x.route.timeouts.Request; timeout > 0 {
		x.requestTimer = x.client.worker.After(timeout, func() { x.endWith(tooSlow, nil) })
	}
}

func (x *exchange) stopTimers() {
	x.requestTimer.Stop()
	x.attemptTimer.Stop()
}

// forward sends a request that has passed its filters to its pool.
func (x *exchange) forward() {
	if x.destination.Value().pool == "" || x.route.onlyClients && x.client.origin.internal {
		x.reply(noRoute, nil)
		return
	}
	if x.mustGather() {
		x.gatherBody()
		return
	}
	x.startAttempt(shared)
}

// identify puts the identity from the client's certificate in the request's X-Remote-* headers, if the request's pool uses
// [FrontProxy].
func (x *exchange) identify() {
	c := x.client
	if pool := x.pool(); pool == nil || !pool.frontProxy {
		return
	}
	c.caller.Verify(c.service.clientCAs(), c.worker.Now())
	credentials := c.caller.Stamp(x.head)
	x.identified = credentials == identity.Verified
	if credentials == identity.Unknown {
		c.isolate()
	}
}

// Data receives a part of the request body. The client gets flow-control credit only as a backend accepts the bytes.
func (x *exchange) Data(p []byte, end bool) int {
	x.body.ended = end
	if x.done {
		return len(p)
	}
	if x.body.exceededBy(len(p)) {
		x.endWith(bodyTooLarge, nil)
		return len(p)
	}
	if x.state != nil {
		x.state.copyBody(p, end)
	}
	x.receiveBody(p)
	return 0
}

// Trailers ends the request.
func (x *exchange) Trailers(fields stream.Fields) {
	if !x.done {
		x.chargeHead(fields.Size() + cap(fields)*stream.FieldMemory)
	}
	x.body.trailers = stripOriginHeaders(fields)
	if x.state != nil {
		x.body.trailers = withoutNames(x.body.trailers, x.state.reserved)
	}
	if x.identified {
		x.body.trailers = identity.WithoutClaims(x.body.trailers)
	}
	x.Data(nil, true)
}

// Credit returns flow-control credit. It is called when n more bytes of the response body have been forwarded to the client.
func (x *exchange) Credit(n int) {
	x = cmp.Or(x.errorPage, x)
	if !x.done && x.attempt != nil {
		x.attempt.silence.undelivered -= n
		x.attempt.noteDownload()
		x.attempt.up.Credit(n)
	}
}

// Reset is called when the client has cancelled the request or disconnected.
func (x *exchange) Reset(failure stream.Failure) {
	x = cmp.Or(x.errorPage, x)
	if x.done {
		return
	}
	if !x.committed() {
		x.client.countCancel()
		x.commit(cmp.Or(failure.Status, statusClientLeft))
	}
	x.attempt.abandon(failure.Code)
	x.finish(failure.Err)
}

// committed reports whether the status of the response has been decided. See [exchange.commit].
func (x *exchange) committed() bool { return x.head == nil }

// commit records the status of the response that is about to begin, and stops the request's and the attempt's timers
// unless they cover the whole response. No retry is possible afterwards.
func (x *exchange) commit(status int) {
	// The backend's codec may still refer to the head and keep it in memory, so a large head stays in the client's memory
	// account until the exchange ends. A small head is taken out now, since streamCost, which every request is charged,
	// allows for it.
	x.head, x.original = nil, requestURL{}
	if x.headBytes <= maxSharedHead {
		x.releaseHeads()
	}
	if !x.route.timeouts.WholeResponse || status == http.StatusSwitchingProtocols {
		x.stopTimers()
	}
	w := x.client.worker
	w.counts.add(x.destination, x.backend(), status, w.Now().Sub(x.began))
	if x.accessEntry != nil {
		x.accessEntry.status = status
	}
}

// backend returns the backend of the latest attempt, or nil if there was no attempt.
func (x *exchange) backend() *backend {
	if x.attempt == nil {
		return nil
	}
	return x.attempt.backend
}

// abort ends an exchange that is already committed, and resets the client's stream.
func (x *exchange) abort(failure stream.Failure) {
	switch {
	case x.responseEnded:
		failure = stream.Failure{Code: http2.ErrCodeNo} // The response is complete, so only the upload is stopped.
	case failure.Code == http2.ErrCodeRefusedStream:
		failure.Code = http2.ErrCodeInternal // REFUSED_STREAM would make the client resend a request that may have run.
	}
	x.finish(failure.Err)
	x.down.Reset(failure)
}

func (x *exchange) finishIfEnded() {
	if x.responseEnded && x.attempt.sentEnd {
		x.finish(nil)
	}
}

func (x *exchange) finish(cause error) {
	if x.done {
		return
	}
	x.done = true
	if x.route.timeouts.WholeResponse {
		x.stopTimers()
	}
	if x.state != nil {
		x.state.release(x.client.worker)
	}
	x.attempt.release()
	x.dropBody()
	x.releaseHeads()
	x.client.endRequest()
	if x.accessEntry != nil {
		x.logAccess(cause)
	}
}
