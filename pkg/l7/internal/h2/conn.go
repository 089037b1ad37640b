// Package h2 is the HTTP/2 codec (RFC 9113), for both sides of the proxy.
//
// All the frames of one read are handled in one turn of the loop. What they cause is
// appended to other connections' output, which leaves in one piece at the turn's end.
package h2

import (
	"container/list"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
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
	// receiveHead handles a header block that is no open stream's trailers.
	receiveHead(block *headerBlock) error
	// receiveClosedData handles DATA for a stream that has closed.
	receiveClosedData(id uint32)
	receiveGoAway(lastID uint32)
	receivePong(data [8]byte)
	// limitsChanged follows each change to what the peer allows.
	limitsChanged()
	// countReset says that the peer made a stream end without a response.
	countReset()
	// reportFault says that the peer has been told of a fault of its own.
	reportFault(fault error)
	// streamClosed follows the close of each stream. It may call out.
	streamClosed()
	// closed comes before the streams of a closed connection are reset.
	closed(cause error)
	// failureFor is what each of those is reset with.
	failureFor(s *Stream, cause error) stream.Failure
	// lastAccepted is the id that a GOAWAY names.
	lastAccepted() uint32
}

// conn is what the two roles share.
type conn struct {
	loop   *loop.Loop
	socket *socket.Conn
	role   role
	server bool

	in      input
	framer  *http2.Framer
	decoder *hpack.Decoder
	block   headerBlock // being received
	encoder encoder

	// congested means that a server reads nothing until its output has shrunk.
	congested bool

	streams map[uint32]*Stream
	lastID  uint32
	// headBytes and resets concern a server alone.
	headBytes int
	resets    recentResets
	// waiting holds each *Stream that has data, and lacks only the connection's room.
	waiting    list.List
	sendWindow int64
	// reserve is the part of it that a client keeps from streams whose data goes unread.
	reserve int64
	// received is what the connection's window has yet to be credited for.
	received uint32
	// The windows that this side grants to streams grow from the first to the second.
	firstStreamWindow, maxStreamWindow int

	peer    settings
	greeted bool // its first SETTINGS has come
	// heard is when it last sent anything.
	heard time.Time
	// emptyFrames counts its frames in a row that have carried no part of a request or response.
	emptyFrames     int
	emptyFrameLimit *rate.Limiter
	// pings counts those sent since it last sent HEADERS or DATA.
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
	c.decoder = hpack.NewDecoder(tableSize, c.collect)
	c.encoder.limit = tableSize
	c.streams = map[uint32]*Stream{}
	c.sendWindow = initialWindow
	c.peer = settings{window: initialWindow, streams: math.MaxUint32, headerBytes: math.MaxUint32}
	c.emptyFrameLimit = rate.NewLimiter(emptyFrameRate, emptyFrameBurst)
}

// greet sends this side's settings. Writes to the framer cannot fail, here or
// anywhere: they go to memory.
func (c *conn) greet(own http2.Setting) {
	_ = c.framer.WriteSettings(own,
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: uint32(c.block.limit)},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(c.firstStreamWindow)})
	_ = c.framer.WriteWindowUpdate(0, connWindow-initialWindow)
}

// Ended implements [socket.Receiver].
func (c *conn) Ended(err error) { c.fail(err) }

// protocolError is a fault of the peer's that ends the connection.
type protocolError struct {
	code http2.ErrCode
	why  string
}

func (e protocolError) Error() string { return fmt.Sprintf("%v: %s", e.code, e.why) }

// fail closes the connection, and tells the peer if it is to blame.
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

// close resets the streams. What is in the output is still sent.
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
