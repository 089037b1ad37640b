// Package h2 is the HTTP/2 codec (RFC 9113), for both sides of the proxy.
//
// All the frames of one read are handled in one turn of the event loop. The output that they cause on other connections is
// buffered, and written in one batch at the end of the turn.
package h2

import (
	"container/list"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/time/rate"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// The protocol's constants, and the defaults that this side never changes.
const (
	frameHeaderLen = 9
	maxFrameLen    = 16 << 10
	initialWindow  = 65535
	maxWindow      = math.MaxInt32
	maxStreamID    = math.MaxInt32
	tableSize      = 4096
)

// role is what differs between a [Server] and a [Client].
type role interface {
	// receiveHead handles a header block, other than the trailers of an open stream.
	receiveHead(block *headerBlock) error
	// receiveClosedData handles DATA for a stream that has closed.
	receiveClosedData(id uint32)
	receiveGoAway(lastID uint32)
	receivePong(data [8]byte)
	// limitsChanged is called after the peer's settings or connection window change.
	limitsChanged()
	// countReset is called when the peer causes a stream to end without a response.
	countReset()
	// reportFault is called after a protocol error by the peer has been answered with GOAWAY or RST_STREAM.
	reportFault(fault error)
	// streamClosed is called after each stream closes. It may call back into the connection's owner.
	streamClosed()
	// closed is called when the connection closes, before its streams are reset.
	closed(cause error)
	// failureFor returns the failure with which to reset a stream of a closed connection.
	failureFor(s *Stream, cause error) stream.Failure
	// lastAccepted returns the last stream id to send in a GOAWAY.
	lastAccepted() uint32
}

// conn is the connection state that [Server] and [Client] share. "The peer" in this file is the remote end.
type conn struct {
	loop   *loop.Loop
	socket *socket.Conn
	role   role
	// server is true in a [Server], which faces a client, and false in a [Client], which faces a backend.
	server bool

	in      input
	framer  *http2.Framer
	decoder decoder
	block   headerBlock // being received
	encoder encoder

	// congested means that a [Server] has paused reading until its output drains.
	congested bool

	streams map[uint32]*Stream
	lastID  uint32
	// headBytes is the total size of the heads of the unanswered requests. Only a [Server] uses it.
	headBytes int
	// resets holds the ids of the streams that a [Server] has recently reset.
	resets recentResets
	// waiting queues each *Stream that has data to send and room in its own window, but is blocked by the connection's
	// window or by a full output buffer.
	waiting    list.List
	sendWindow int64
	// reserve is the part of sendWindow that a [Client] withholds from streams whose data the backend is not reading, so
	// that one stalled upload cannot block the other streams. See reserveShare.
	reserve int64
	// received counts the bytes received since the last WINDOW_UPDATE for the connection.
	received uint32
	// A stream's receive window starts at firstStreamWindow, and can grow to maxStreamWindow.
	firstStreamWindow, maxStreamWindow int

	peer        settings
	gotSettings bool // the peer's first SETTINGS has arrived
	// lastReceived is when the peer last sent anything.
	lastReceived time.Time
	// emptyFrames counts the peer's consecutive frames that carried no part of a request or response.
	emptyFrames     int
	emptyFrameLimit *rate.Limiter
	// pings counts the PINGs sent since the peer last sent HEADERS or DATA.
	pings int

	ended bool
}

type settings struct {
	window      int64
	streams     uint32
	headerBytes uint32
}

func (c *conn) init(l *loop.Loop, s *socket.Conn, r role, headerBytes int) {
	c.loop, c.socket, c.role = l, s, r
	c.framer = http2.NewFramer(s, &c.in)
	c.framer.SetMaxReadFrameSize(maxFrameLen)
	c.block.limit = headerBytes
	c.decoder.limit, c.encoder.limit = tableSize, tableSize
	c.streams = map[uint32]*Stream{}
	c.sendWindow = initialWindow
	c.peer = settings{window: initialWindow, streams: math.MaxUint32, headerBytes: math.MaxUint32}
	c.emptyFrameLimit = rate.NewLimiter(emptyFrameRate, emptyFrameBurst)
}

// sendSettings sends this side's SETTINGS. Errors from the framer's writes are ignored throughout, since it writes to memory.
func (c *conn) sendSettings(own http2.Setting) {
	_ = c.framer.WriteSettings(own,
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: uint32(c.block.limit)},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(c.firstStreamWindow)})
	_ = c.framer.WriteWindowUpdate(0, connWindow-initialWindow)
}

// Ended implements [socket.Receiver].
func (c *conn) Ended(err error) { c.fail(err) }

// protocolError is a connection error caused by the peer (RFC 9113, section 5.4.1).
type protocolError struct {
	code http2.ErrCode
	why  string
}

func (e protocolError) Error() string { return fmt.Sprintf("%v: %s", e.code, e.why) }

// fail closes the connection, with a GOAWAY if cause is a protocolError.
func (c *conn) fail(cause error) {
	if c.ended {
		return
	}
	if fault, ok := errors.AsType[protocolError](cause); ok {
		_ = c.framer.WriteGoAway(c.role.lastAccepted(), fault.code, []byte(fault.why))
		c.role.reportFault(fault)
	}
	c.close(cause)
}

// close resets the streams and closes the connection. Buffered output is still sent.
func (c *conn) close(cause error) {
	if c.ended {
		return
	}
	c.ended = true
	c.block.abandon()
	c.role.closed(cause)

	for _, s := range c.streams {
		s.close().Reset(c.role.failureFor(s, cause))
	}
	c.socket.Close()
}
