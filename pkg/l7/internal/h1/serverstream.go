package h1

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// continueWait is how long a backend has to answer "Expect: 100-continue". lbd then says 100 in its place.
	continueWait = time.Second
	// uploadIdle is how long an upload may stand still after its response has ended.
	uploadIdle = 5 * time.Second
	// maxDrained is how much of an unwanted upload is read and thrown away, to keep the connection.
	maxDrained = 256 << 10
	// maxAhead is how much of the next requests is read while one is being answered.
	maxAhead = 4 << 10
	// probeAfter is how long after its request a client that has ended its output is probed.
	probeAfter = time.Second
)

var errUploadIdle = errors.New("the upload stood still after its response had ended")

// serverStream is a client's request while it is being answered. It implements [stream.Peer].
type serverStream struct {
	transfer
	server *Server
	began  time.Time

	// What the request said.
	http10, headOnly, wantsTrailers, asksToClose, hasBody bool
	// expecting means that the client may be holding its body back until it hears 100.
	expecting bool
	// upgrading means that it has asked for another protocol, and is not yet answered. Until then
	// the peer is not told of the request's end, and gets nothing of what follows it.
	upgrading bool
	// halfClosed means that the client has ended its output, and probed that the first byte of the next head is out.
	halfClosed, probed bool

	// responding means that the final head is out, and answered that the whole response is.
	responding, answered bool
	// bodiless means that the response has no body, whatever the peer sends.
	bodiless bool
	tunnel   bool
	// last means that the connection closes after the response, and endsWithClose that only this marks its end.
	last, endsWithClose bool
}

func (s *Server) begin(request *request) {
	r := &serverStream{
		transfer: transfer{loop: s.loop, socket: s.socket, in: request.body(s.limits.HeaderBytes)}, server: s, began: s.loop.Now(),
		http10: request.http10, headOnly: request.Method == http.MethodHead, wantsTrailers: request.Fields.Get("te") != "",
		asksToClose: !request.persistent(), upgrading: request.Upgrade != "",
	}
	s.current, r.hasBody = r, !r.in.ended()
	s.stopTimer()
	r.expecting = r.hasBody && !r.http10 && request.Fields.Get("expect") != ""
	if r.expecting {
		s.await(continueWait, func() { r.Headers(&stream.Head{Status: http.StatusContinue}, false) })
	}
	r.peer = s.handler.Begin(r)
	r.peer.Headers(request.Head, !r.hasBody && !r.upgrading)
}

// receive takes what follows the head, and returns how much of it belongs to this request.
func (r *serverStream) receive(p []byte) int {
	if r.in.ended() {
		if len(p) > maxAhead {
			r.socket.Pause()
		}
		return 0
	}
	r.stopExpecting()
	part, err := r.in.next(p)
	if err != nil {
		r.refuse(err)
		return 0
	}
	r.pass(part, r.in.ended() && !r.upgrading)
	r.finishIfDone()
	return part.size
}

func (r *serverStream) stopExpecting() {
	if r.expecting {
		r.expecting = false
		r.server.stopTimer()
	}
}

// refuse ends a request whose body has turned out to be malformed.
func (r *serverStream) refuse(cause error) {
	failure := gone(cause)
	if !r.responding {
		failure.Status = statusFor(cause)
		r.socket.Send(appendRefusal(nil, failure.Status, cause))
	}
	r.server.handler.Refused(stream.NoResponse, cause)
	r.server.close(failure)
}

// receiveEnd follows the end of the client's output.
func (r *serverStream) receiveEnd() {
	switch {
	case r.tunnel && !r.in.ended():
		r.in = body{}
		r.pass(part{}, true)
		r.finishIfDone()
	case !r.in.ended():
		r.server.close(gone(io.ErrUnexpectedEOF))
	case !r.tunnel && !r.halfClosed:
		r.halfClosed = true
		r.awaitProbe()
	}
}

// awaitProbe arranges to find out whether a client that has ended its output is still there. In a body of
// known length, the next data or TCP's keep-alives do that.
func (r *serverStream) awaitProbe() {
	if r.socket.SeesResets() && !r.endsWithClose {
		r.server.await(probeAfter-r.loop.Now().Sub(r.began), r.probe)
		return
	}
	// There is no way to ask. If the response stands still, the client is taken to have left.
	before := r.socket.Mark()
	r.server.await(probeAfter, func() {
		if r.socket.Mark() == before && r.socket.Buffered() == 0 {
			r.server.close(gone(io.EOF))
		} else {
			r.awaitProbe()
		}
	})
}

// probe tells a client that has gone from one that has only half-closed, and waits for its response.
// It sends a byte that is due anyway. The kernel of a client that has gone answers with a reset.
func (r *serverStream) probe() {
	switch {
	case !r.responding:
		r.probed = true
		r.socket.Send([]byte("H"))
	case r.chunked:
		r.socket.Send([]byte("0")) // the next chunk's size may begin with that
	}
}

// Headers sends a head of the response.
func (r *serverStream) Headers(head *stream.Head, end bool) {
	switch {
	case r.over:
	case head.Status == http.StatusSwitchingProtocols:
		r.sendHead(head, "Upgrade", framing{})
		r.stopExpecting()
		r.upgrading, r.responding, r.tunnel, r.last, r.endsWithClose, r.in = false, true, true, true, true, bodyUntilClose()
		r.socket.Resume()
	case !head.Interim():
		r.respond(head, end)
	case !r.http10:
		r.sendHead(head, "", framing{})
		if head.Status == http.StatusContinue {
			r.stopExpecting()
		}
	}
}

func (r *serverStream) sendHead(head *stream.Head, connection string, f framing) {
	text := appendResponseHead(r.socket.Available(usualHead), head, connection, f)
	if r.probed {
		text, r.probed = text[1:], false
	}
	r.socket.Send(text)
}

func (r *serverStream) respond(head *stream.Head, end bool) {
	f := r.chooseFraming(head, end)
	r.responding, r.chunked = true, f.chunked
	r.last = r.asksToClose || r.server.leaving || r.endsWithClose || !accepts(head.Status) && !r.mayDrain()
	switch {
	case r.last:
		r.sendHead(head, "close", f)
	case r.http10:
		r.sendHead(head, "keep-alive", f)
	default:
		r.sendHead(head, "", f)
	}
	r.stopExpecting()

	if peer := r.peer; r.upgrading && r.in.ended() {
		r.loop.Later(func() { peer.Data(nil, true) })
	}
	r.upgrading = false
	if end {
		r.Trailers(nil)
	}
}

func (r *serverStream) chooseFraming(head *stream.Head, end bool) framing {
	sized := head.Length != stream.UnknownLength
	r.bodiless = r.headOnly || !hasBody(head.Status)
	switch {
	case r.bodiless:
		return framing{}
	case end && !sized:
		return framing{addedLength: "0"}
	case r.http10:
		r.endsWithClose = !sized
		return framing{}
	}
	// Only chunks can be followed by trailers. They are worth more than the length if either side has spoken of them.
	return framing{chunked: !sized || head.Framed && !end && (r.wantsTrailers || head.Fields.Get("trailer") != "")}
}

// mayDrain reports whether the rest of the upload is sure to come, and worth reading to keep the connection.
func (r *serverStream) mayDrain() bool {
	return r.in.ended() || r.in.state == sizedData && r.in.left <= maxDrained && !r.expecting
}

// Data implements [stream.Peer].
func (r *serverStream) Data(p []byte, end bool) int {
	forwarded := len(p)
	if !r.bodiless {
		forwarded = r.write(p)
	}
	if end {
		r.Trailers(nil)
	}
	return forwarded
}

// Trailers implements [stream.Peer].
func (r *serverStream) Trailers(fields stream.Fields) {
	r.writeEnd(fields)
	r.answered = true
	r.finishIfDone()
}

// Reset implements [stream.Peer]. HTTP/1.1 has no way to say it but to close. After a whole response
// it only stops the upload.
func (r *serverStream) Reset(stream.Failure) {
	r.detach()
	if r.over {
		return
	}
	if !r.answered || !r.mayDrain() {
		r.server.close(stream.Failure{})
		return
	}
	r.Credit(r.owed)
}

// finishIfDone lets the connection move on, once both messages have ended.
func (r *serverStream) finishIfDone() {
	switch s := r.server; {
	case r.over || !r.answered:
	case !r.in.ended():
		if r.last {
			r.socket.CloseWrite()
		}
		if !r.tunnel {
			s.await(uploadIdle, r.checkUpload)
		}
	case !r.last:
		s.next()
	default:
		r.detach()
		s.closeIdle()
		if r.asksToClose && !r.hasBody {
			r.socket.CloseWhenSent() // Some clients send an empty line after a body.
		}
	}
}

// checkUpload ends an upload that has stood still, unless the backend is what holds it up.
func (r *serverStream) checkUpload() {
	if r.socket.Paused() {
		r.finishIfDone()
		return
	}
	r.server.close(gone(errUploadIdle))
}
