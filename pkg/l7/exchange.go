package l7

import (
	"cmp"
	"net/http"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/identity"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// statusClientLeft is counted for a request whose client left before any response, as in nginx.
const statusClientLeft = 499

// exchange is a request, from its head to the end of both messages. It is the
// [stream.Peer] of the client's stream, and each [attempt] is that of a backend's.
type exchange struct {
	client      *client
	down        stream.Peer
	began       time.Time
	route       *route
	destination destination
	origin      requestOrigin
	// filters holds those that it has yet to pass. paused means that the one before them holds it.
	filters []filter
	paused  bool
	// head is nil once the response has begun, when no other attempt can follow.
	head *stream.Head
	body body
	// held is what the client is charged for the head and trailers.
	held int

	// attempt is the latest one. The first is stored in first, which saves an allocation.
	attempt *attempt
	first   attempt
	// tried holds the backends of the attempts that failed.
	tried   []*backend
	history policy.History
	// deadline ends the wait for a response. alarm ends one attempt, or the backoff after it.
	deadline, alarm *loop.Timer

	// accessEntry is nil without an access log.
	accessEntry *accessEntry
	interims    uint8
	// mayHaveRun is false while no backend can have acted on the request.
	mayHaveRun bool
	// identified means that the head names the client, as only a front proxy may.
	identified bool
	// answered means that the response has ended, and done that the exchange has.
	answered, done bool
}

// Headers begins the request.
func (x *exchange) Headers(head *stream.Head, end bool) {
	c, w := x.client, x.client.worker
	x.origin = c.origin.stamp(head)
	x.head, head.Account = head, c.account
	x.body = body{limit: c.service.Limits.ReplayBytes, absent: end, ended: end}
	x.route, x.filters = c.service.routes.find(head)
	x.destination = x.route.choose(head, w.plan)
	if c.service.identifies {
		x.identify()
	}
	x.hold(headCost + head.Memory)
	if len(head.Target)+head.Fields.Size() > maxSharedHead {
		c.isolate()
	}
	head.SignsIn = head.Fields.AuthenticateConnection()
	if head.SignsIn {
		c.bind()
	}
	if c.service.AccessLog {
		x.accessEntry = newAccessEntry(c.remote, head)
	}

	switch {
	case c.service.requiresCertificate() && !c.caller.HasCertificate():
		x.reply(noCertificate, nil)
	case head.Method == http.MethodConnect:
		x.reply(noTunnels, nil)
	default:
		if timeout := x.route.timeouts.Request; timeout > 0 {
			x.deadline = w.After(timeout, func() { x.reply(tooSlow, nil) })
		}
		x.runFilters()
	}
}

// forward sends a request that has passed its filters to its pool.
func (x *exchange) forward() {
	if x.destination.Value().pool == "" {
		x.reply(noRoute, nil)
		return
	}
	x.launch(shared)
}

// identify names the client in the request's headers, if lbd is a front proxy for its pool.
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

// Data takes the request's body. The client is credited as a backend takes it.
func (x *exchange) Data(p []byte, end bool) int {
	if x.done {
		return len(p)
	}
	x.body.ended = end
	x.upload(p)
	return 0
}

// Trailers ends the request.
func (x *exchange) Trailers(fields stream.Fields) {
	if !x.done {
		x.hold(fields.Size() + cap(fields)*stream.FieldMemory)
	}
	x.body.trailers = withoutClaims(fields)
	if x.identified {
		x.body.trailers = identity.WithoutClaims(x.body.trailers)
	}
	x.Data(nil, true)
}

// Credit says that the client has taken more of the response.
func (x *exchange) Credit(n int) {
	if !x.done && x.attempt != nil {
		x.attempt.up.Credit(n)
	}
}

// Reset says that the client has given up, or gone.
func (x *exchange) Reset(failure stream.Failure) {
	if x.done {
		return
	}
	if !x.committed() {
		x.client.noteCancel()
		x.commit(cmp.Or(failure.Status, statusClientLeft))
	}
	x.attempt.abandon(failure.Code)
	x.finish(failure.Err)
}

func (x *exchange) committed() bool { return x.head == nil }

// commit counts the response that is about to begin.
func (x *exchange) commit(status int) {
	// A backend's codec may keep the head. A small one is part of what any open stream takes.
	x.head = nil
	if x.held <= maxSharedHead {
		x.releaseHeads()
	}
	x.deadline.Stop()
	x.alarm.Stop()
	w := x.client.worker
	w.counts.add(x.destination, x.backend(), status, w.Now().Sub(x.began))
	if x.accessEntry != nil {
		x.accessEntry.status = status
	}
}

// backend returns the last one tried, or nil.
func (x *exchange) backend() *backend {
	if x.attempt == nil {
		return nil
	}
	return x.attempt.backend
}

// cutShort ends an exchange whose response has begun.
func (x *exchange) cutShort(failure stream.Failure) {
	switch {
	case x.answered:
		failure = stream.Failure{Code: http2.ErrCodeNo} // only the upload stops
	case failure.Code == http2.ErrCodeRefusedStream:
		failure.Code = http2.ErrCodeInternal // or the client would send again what has run
	}
	x.finish(failure.Err)
	x.down.Reset(failure)
}

func (x *exchange) finishIfEnded() {
	if x.answered && x.attempt.sentEnd {
		x.finish(nil)
	}
}

func (x *exchange) finish(cause error) {
	if x.done {
		return
	}
	x.done = true
	x.attempt.release()
	x.dropBody()
	x.releaseHeads()
	x.client.end()
	if x.accessEntry != nil {
		x.logAccess(cause)
	}
}
