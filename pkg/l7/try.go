package l7

import (
	"net/http"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// maxInterims bounds the interim responses of an exchange, which no window does.
const maxInterims = 16

// try is one sending of a request to a backend, and carries the response back.
// Once it is over it ignores what it is told.
type try struct {
	exchange *exchange
	backend  *backend
	// up is nil while it waits for a connection.
	up stream.Peer
	// watch is nil unless the response is one that can be followed.
	watch *watched
	// notice is nil unless the response is being held back.
	notice *notice
	// sent counts the bytes of the body that up was given, and taken those that have gone on.
	sent, taken   int64
	measure       measure
	sentEnd, over bool
}

// Wanted implements [upstream.Request].
func (t *try) Wanted() bool { return !t.over }

// Start implements [upstream.Request].
func (t *try) Start(conn stream.Upstream) {
	x := t.exchange
	up, err := conn.Open(t, x.head, x.body.absent)
	if err != nil {
		x.reply(headTooLarge, err)
		return
	}
	t.up, t.sentEnd = up, x.body.absent
	x.pump()
}

// Headers takes a head of the response.
func (t *try) Headers(head *stream.Head, end bool) {
	switch {
	case !t.hear(0):
	case !end && policy.MayBeShutdownNotice(head) && t.exchange.fromAPIServer(head):
		t.notice = &notice{head: head.Clone()}
	default:
		t.respond(head, end)
	}
}

func (t *try) respond(head *stream.Head, end bool) {
	x := t.exchange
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
	if x.turnDown(head) {
		return
	}
	if !end {
		if resent := t.noteResponse(head); resent {
			return
		}
	}

	x.commit(head.Status)
	if !end && head.Length == stream.UnknownLength && t.measure == shortRequests {
		t.countAs(longStreams)
	}
	x.filterResponse(head)
	x.down.Headers(head, end)
	x.answered = end
	x.pump()
}

// Data takes the response's body.
func (t *try) Data(p []byte, end bool) int {
	if t.notice != nil && !t.over {
		return t.readNotice(p, end)
	}
	if !t.hear(len(p)) {
		return len(p)
	}
	x := t.exchange
	if t.watch != nil && !end {
		if admitted, last := t.watch.admit(p); last {
			t.watch.end(admitted)
			return len(p)
		}
	}
	forwarded := x.down.Data(p, end)
	x.answered = end
	x.finishIfEnded()
	return forwarded
}

// Trailers ends the response.
func (t *try) Trailers(fields stream.Fields) {
	if t.notice != nil && !t.over {
		t.passNotice(false)
	}
	if x := t.exchange; t.hear(0) {
		x.down.Trailers(fields)
		x.answered = true
		x.finishIfEnded()
	}
}

// Credit says that the backend has taken more of the request.
func (t *try) Credit(n int) {
	if !t.over {
		t.taken += int64(n)
		t.exchange.pump()
	}
}

// Reset says that the backend could not be reached, or has given up.
func (t *try) Reset(failure stream.Failure) {
	switch x := t.exchange; {
	case t.over:
	case t.watch != nil && t.watch.survives():
		t.watch.move(GoAwayDrain)
	case x.committed():
		if failure.Code == http2.ErrCodeNo && !x.answered {
			failure.Code = http2.ErrCodeInternal // or some clients would take the response to be whole
		}
		x.cutShort(failure)
	default:
		t.release()
		x.recover(failure)
	}
}

// hear notes a part of the response, and reports whether it is still wanted.
func (t *try) hear(bytes int) bool {
	t.backend.replies.Add(1)
	if e := t.exchange.entry; e != nil && !t.over {
		e.sent += int64(bytes)
	}
	return !t.over
}

func (t *try) countAs(by measure) {
	t.backend.load[by].Add(1)
	t.backend.load[t.measure].Add(-1)
	t.measure = by
}

// abandon resets the backend's stream. That waits for the end of the turn, since
// the rest of a short response is often in the same read and makes it needless.
func (t *try) abandon(code http2.ErrCode) {
	if t != nil && !t.over && t.up != nil {
		t.exchange.client.worker.Later(func() { t.up.Reset(stream.Failure{Code: code}) })
	}
	t.release()
}

// release takes the try's load off its backend. A nil try has none.
func (t *try) release() {
	if t != nil && !t.over {
		t.over = true
		t.exchange.alarm.Stop()
		t.exchange.client.load(t.backend, t.measure, -1)
		if t.watch != nil {
			delete(t.exchange.client.worker.watches, t.watch)
		}
	}
}
