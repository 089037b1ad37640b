package l7

import (
	"net/http"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// maxInterims bounds the interim responses of an exchange, since flow control does not apply to them.
const maxInterims = 16

// attempt is one sending of a request to a backend, and carries the response back.
// Once it is over it ignores what it is told.
type attempt struct {
	exchange *exchange
	backend  *backend
	// up is nil while it waits for a connection.
	up stream.Peer
	// watch is nil unless the response is one that can be followed.
	watch *openWatch
	// heldResponse is nil unless the response is being held back.
	heldResponse *heldResponse
	// sent counts the bytes of the body that up was given, and taken those that have gone on.
	sent, taken   int64
	loadKind      loadKind
	sentEnd, over bool
}

// Wanted implements [upstream.Request].
func (a *attempt) Wanted() bool { return !a.over }

// Start implements [upstream.Request].
func (a *attempt) Start(conn stream.Upstream) {
	x := a.exchange
	up, err := conn.Open(a, x.head, x.body.absent)
	if err != nil {
		x.reply(headTooLarge, err)
		return
	}
	a.up, a.sentEnd = up, x.body.absent
	x.pump()
}

// Headers takes a head of the response.
func (a *attempt) Headers(head *stream.Head, end bool) {
	switch {
	case !a.noteReply(0):
	case !end && policy.MayBeShutdownNotice(head) && a.exchange.fromAPIServer(head):
		a.heldResponse = &heldResponse{head: head.Clone()}
	default:
		a.respond(head, end)
	}
}

func (a *attempt) respond(head *stream.Head, end bool) {
	x := a.exchange
	x.mayHaveRun = true
	if head.Interim() {
		if x.interims < maxInterims {
			x.interims++
			x.down.Headers(head, false)
		}
		return
	}
	if head.Status == http.StatusUnauthorized {
		x.client.isolate() // kube-apiserver answers that with GOAWAY too
	}
	if x.retryResponse(head) {
		return
	}
	if !end {
		if resent := a.noteResponse(head); resent {
			return
		}
	}

	x.commit(head.Status)
	if !end && head.Length == stream.UnknownLength && a.loadKind == shortRequests {
		a.countAs(longStreams)
	}
	x.filterResponse(head)
	x.down.Headers(head, end)
	x.answered = end
	x.pump()
}

// Data takes the response's body.
func (a *attempt) Data(p []byte, end bool) int {
	if a.heldResponse != nil && !a.over {
		return a.holdData(p, end)
	}
	if !a.noteReply(len(p)) {
		return len(p)
	}
	x := a.exchange
	if a.watch != nil && !end {
		if admitted, last := a.watch.admit(p); last {
			a.watch.end(admitted)
			return len(p)
		}
	}
	forwarded := x.down.Data(p, end)
	x.answered = end
	x.finishIfEnded()
	return forwarded
}

// Trailers ends the response.
func (a *attempt) Trailers(fields stream.Fields) {
	if a.heldResponse != nil && !a.over {
		a.releaseHeld(false)
	}
	if x := a.exchange; a.noteReply(0) {
		x.down.Trailers(fields)
		x.answered = true
		x.finishIfEnded()
	}
}

// Credit says that the backend has taken more of the request.
func (a *attempt) Credit(n int) {
	if !a.over {
		a.taken += int64(n)
		a.exchange.pump()
	}
}

// Reset says that the backend could not be reached, or has given up.
func (a *attempt) Reset(failure stream.Failure) {
	switch x := a.exchange; {
	case a.over:
	case a.watch != nil && a.watch.survives():
		a.watch.move(GoAwayDrain)
	case x.committed():
		if failure.Code == http2.ErrCodeNo && !x.answered {
			failure.Code = http2.ErrCodeInternal // or some clients would take the response to be whole
		}
		x.cutShort(failure)
	default:
		a.release()
		x.recover(failure)
	}
}

// noteReply notes a part of the response, and reports whether it is still wanted.
func (a *attempt) noteReply(bytes int) bool {
	a.backend.replies.Add(1)
	if e := a.exchange.accessEntry; e != nil && !a.over {
		e.sent += int64(bytes)
	}
	return !a.over
}

func (a *attempt) countAs(by loadKind) {
	a.backend.load[by].Add(1)
	a.backend.load[a.loadKind].Add(-1)
	a.loadKind = by
}

// abandon resets the backend's stream. That waits for the end of the turn, since
// the rest of a short response is often in the same read and makes it needless.
func (a *attempt) abandon(code http2.ErrCode) {
	if a != nil && !a.over && a.up != nil {
		a.exchange.client.worker.Later(func() { a.up.Reset(stream.Failure{Code: code}) })
	}
	a.release()
}

// release ends the attempt, and takes it out of its backend's load. It does nothing for a nil attempt.
func (a *attempt) release() {
	if a != nil && !a.over {
		a.over = true
		a.exchange.alarm.Stop()
		a.exchange.client.load(a.backend, a.loadKind, -1)
		if a.watch != nil {
			delete(a.exchange.client.worker.watches, a.watch)
		}
	}
}
