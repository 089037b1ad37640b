package h2

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/time/rate"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// A client may reset twice its limit of streams at once, or minResetBurst if that
	// is more, and resetRate a second after that.
	minResetBurst = 200
	resetRate     = 100
	// pendingHeads is how many heads of the largest size a connection's unanswered
	// requests may add up to. Compression makes them cheap to send, and not to hold.
	pendingHeads = 8
	// minPendingBytes keeps a low limit on one head from limiting their number.
	minPendingBytes = 8 << 20
	// goAwayWait is how long the second GOAWAY waits for the PING's answer.
	goAwayWait = 5 * time.Second
)

var (
	goAwayPing       = [8]byte{'g', 'o', ' ', 'a', 'w', 'a', 'y'}
	errTooManyResets = protocolError{http2.ErrCodeEnhanceYourCalm, "too many streams were reset"}
	errClosed        = errors.New("the proxy closed the connection")
)

// Server is the side of a connection that faces a client. It implements
// [stream.Downstream].
type Server struct {
	conn
	handler    stream.Handler
	limits     stream.Limits
	resetLimit *rate.Limiter
	// excess counts the streams reset beyond that limit.
	excess int
	// greeting ends a connection whose first SETTINGS do not come. prefaced means that what precedes them has.
	greeting *loop.Timer
	prefaced bool
	// goAwayTimer is set from the first GOAWAY on.
	goAwayTimer *loop.Timer
	// finalID is the last stream that will be served.
	finalID uint32
	leaving bool // the second GOAWAY is out
}

// NewServer takes a connection whose preface is still to be read.
func NewServer(l *loop.Loop, s *socket.Conn, handler stream.Handler, limits stream.Limits) *Server {
	burst := max(2*limits.Streams, minResetBurst)
	server := &Server{handler: handler, limits: limits, finalID: maxStreamID, resetLimit: rate.NewLimiter(resetRate, burst)}
	server.init(l, s, server, limits.HeaderBytes)
	server.server, server.firstStreamWindow, server.maxStreamWindow = true, initialWindow, maxClientWindow
	server.block.account, server.block.encoded = limits.Account, limits.Account.NewQueue()
	server.greeting = l.After(stream.GreetingTimeout, func() { server.fail(os.ErrDeadlineExceeded) })
	s.SetReceiver(server)
	server.greet(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(limits.Streams)})
	return server
}

// Receive implements [socket.Receiver].
func (s *Server) Receive(p []byte) int {
	const size = len(http2.ClientPreface)
	switch {
	case s.prefaced:
		return s.conn.Receive(p)
	case len(p) < size:
		return 0
	case string(p[:size]) != http2.ClientPreface:
		s.fail(protocolError{http2.ErrCodeProtocol, "no HTTP/2 preface"})
		return 0
	}
	s.prefaced = true
	return size + s.conn.Receive(p[size:])
}

func (s *Server) receiveHead(block *headerBlock) error {
	switch id := block.id; {
	case id%2 == 0:
		return protocolError{http2.ErrCodeProtocol, "a client's stream has an even id"}
	case id > s.finalID || id <= s.lastID && s.resets.has(id):
		// The client may have sent it before it could know better.
		s.lastID = max(s.lastID, id)
		s.countReset()
		return nil
	case id == s.lastID:
		return protocolError{http2.ErrCodeStreamClosed, "HEADERS on a closed stream"}
	case id < s.lastID:
		return protocolError{http2.ErrCodeProtocol, "stream ids go backwards"}
	}
	s.lastID = block.id

	full := len(s.streams) >= s.limits.Streams || s.headBytes > max(pendingHeads*s.limits.HeaderBytes, minPendingBytes)
	request := s.newStream(block.id, s.limits.Account)
	request.receivedHead, request.receivedEnd = true, block.end
	head, err := block.request()
	switch {
	case full:
		request.fail(http2.ErrCodeRefusedStream, "too many requests are open")
	case block.tooLarge():
		request.Headers(&stream.Head{Status: http.StatusRequestHeaderFieldsTooLarge}, true)
		request.Reset(stream.Failure{Code: http2.ErrCodeNo})
		s.handler.Refused(http.StatusRequestHeaderFieldsTooLarge, stream.ErrHeadOverLimit)
		s.countReset()
	case err != nil:
		request.fail(http2.ErrCodeProtocol, err.Error())
	default:
		request.expected, request.headBytes = head.Length, block.size
		s.headBytes += block.size
		request.peer = s.handler.Begin(request)
		request.peer.Headers(head, block.end)
	}
	return nil
}

func (s *Server) receiveClosedData(id uint32) {
	if id <= s.finalID && !s.resets.has(id) {
		s.sendReset(id, http2.ErrCodeStreamClosed)
		s.countReset()
	}
}

// countReset limits the rate of resets, whichever side sends them. Each frees a slot at once, so the limit on
// streams does not bound the work that they start. A well-behaved client reaches the limit when its deadlines
// expire, so it first gets only a GOAWAY. Its open streams are reset only if it goes on.
func (s *Server) countReset() {
	if s.resetLimit.AllowN(s.loop.Now(), 1) {
		return
	}
	s.excess++
	if s.excess > s.resetLimit.Burst() {
		s.fail(errTooManyResets)
	} else if s.excess == 1 {
		s.reportFault(errTooManyResets)
		s.announce(errTooManyResets)
	}
}

func (s *Server) reportFault(fault error) { s.handler.Refused(stream.NoResponse, fault) }

// GoAway announces the end without naming a stream, and names one only when a PING
// has shown that the client knows. No request that was under way is lost (RFC 9113, 6.8).
func (s *Server) GoAway() { s.announce(protocolError{code: http2.ErrCodeNo}) }

func (s *Server) announce(reason protocolError) {
	if s.goAwayTimer != nil || s.leaving || s.ended {
		return
	}
	_ = s.framer.WriteGoAway(maxStreamID, reason.code, []byte(reason.why))
	_ = s.framer.WritePing(false, goAwayPing)
	s.goAwayTimer = s.loop.After(goAwayWait, s.leave)
}

// Dismiss implements [stream.Downstream].
func (s *Server) Dismiss() { s.GoAway() }

func (s *Server) receivePong(data [8]byte) {
	if data == goAwayPing && s.goAwayTimer != nil && !s.leaving {
		// The rest of this read may hold requests that raced the answer.
		s.loop.Later(s.leave)
	}
}

// leave names the last stream.
func (s *Server) leave() {
	if s.leaving || s.ended {
		return
	}
	s.leaving, s.finalID = true, s.lastID
	_ = s.framer.WriteGoAway(s.finalID, http2.ErrCodeNo, nil)
	s.streamClosed()
}

func (s *Server) streamClosed() {
	if s.leaving && len(s.streams) == 0 {
		s.close(nil)
	}
}

// Close implements [stream.Downstream].
func (s *Server) Close() {
	s.close(errClosed)
	s.socket.Sever()
}

func (s *Server) closed(error) {
	s.greeting.Stop()
	s.goAwayTimer.Stop()
}

func (s *Server) failureFor(_ *Stream, cause error) stream.Failure {
	return stream.Failure{Code: http2.ErrCodeCancel, Err: cause}
}

func (s *Server) lastAccepted() uint32 { return min(s.lastID, s.finalID) }

// A client that has said GOAWAY closes the connection by itself.
func (s *Server) receiveGoAway(uint32) {}

func (s *Server) limitsChanged() {
	s.greeting.Stop()
	s.greeting = nil
}

// recentResets remembers the streams that a server reset, whose frames may still be on their way.
type recentResets struct {
	ids  []uint32
	next int
}

const rememberedResets = 1024

func (r *recentResets) add(id uint32) {
	if len(r.ids) < rememberedResets {
		r.ids = append(r.ids, id)
		return
	}
	r.ids[r.next] = id
	r.next = (r.next + 1) % rememberedResets
}

func (r *recentResets) has(id uint32) bool { return slices.Contains(r.ids, id) }

func (c *conn) sendReset(id uint32, code http2.ErrCode) {
	_ = c.framer.WriteRSTStream(id, code)
	if c.server {
		c.resets.add(id)
	}
}
