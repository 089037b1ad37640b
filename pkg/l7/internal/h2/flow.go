package h2

import (
	"golang.org/x/net/http2"
)

// This side credits the connection's window on receipt, and a stream's only when
// its data has gone on. A slow reader thus stalls its own stream and no other.
const (
	connWindow = 16 << 20
	// A stream's window grows while its data goes on as fast as it comes.
	// Clients may be far away, and backends are near.
	growth           = 4
	maxClientWindow  = 1 << 20
	maxBackendWindow = 256 << 10
	// smallWindow is what a response starts with, and all get while memory is short.
	smallWindow = maxFrameLen
)

// Some backends, net/http among them, credit the connection's window only as a
// handler reads, so one upload that is not read could take it all. The last
// reserveShare-th of it is kept for streams that have less than smallWindow unread,
// and new requests go elsewhere. Servers credit a window well before it is that low.
const reserveShare = 8

func (c *conn) creditConn(n uint32) {
	c.received += n
	if c.received >= connWindow/4 {
		_ = c.framer.WriteWindowUpdate(0, c.received)
		c.received = 0
	}
}

// Credit implements [stream.Peer].
func (s *Stream) Credit(n int) {
	s.owed -= n
	if s.closed || s.receivedEnd || s.resetting || s.window-s.owed-s.granted < s.window/2 {
		return
	}
	switch {
	case s.conn.loop.Budget.Crowded():
		s.window = smallWindow
	case s.owed == 0:
		s.window = min(growth*s.window, s.conn.maxStreamWindow)
	}
	if room := s.window - s.owed - s.granted; room > 0 {
		s.granted += room
		_ = s.conn.framer.WriteWindowUpdate(s.id, uint32(room))
	}
}

func (c *conn) receiveWindow(f *http2.WindowUpdateFrame) error {
	if f.StreamID != 0 {
		return c.receiveStreamWindow(f.StreamID, f.Increment)
	}
	c.sendWindow += int64(f.Increment)
	if c.sendWindow > maxWindow {
		return protocolError{http2.ErrCodeFlowControl, "the connection's window overflows"}
	}
	if !c.server {
		c.reserve = max(c.reserve, c.sendWindow/reserveShare)
	}
	c.sendWaiting()
	c.role.limitsChanged()
	return nil
}

func (c *conn) receiveStreamWindow(id, increment uint32) error {
	s, err := c.find(id, http2.FrameWindowUpdate)
	if s == nil {
		return err
	}
	s.sendWindow += int64(increment)
	switch {
	case increment == 0:
		s.fail(http2.ErrCodeProtocol, "a window update of zero")
	case s.sendWindow > maxWindow:
		s.fail(http2.ErrCodeFlowControl, "the stream's window overflows")
	default:
		s.await()
		c.sendWaiting()
	}
	return nil
}

// moveWindows applies a new initial window to the open streams.
func (c *conn) moveWindows(window int64) error {
	change := window - c.peer.window
	c.peer.window = window
	for _, s := range c.streams {
		s.sendWindow += change
		if s.sendWindow > maxWindow {
			return protocolError{http2.ErrCodeFlowControl, "a stream's window overflows"}
		}
		s.await()
	}
	return nil
}

func (c *conn) hasRoom() bool { return c.sendWindow > 0 && c.socket.Buffered() < c.room() }

// sendFrame sends as much of p as one frame can take now, and returns how much.
// With end, the frame that takes the last of p ends the stream.
func (s *Stream) sendFrame(p []byte, end bool) int {
	c := s.conn
	n := min(int64(min(len(p), maxFrameLen, c.room())), s.sendWindow, c.sendWindow)
	if unread := c.peer.window - s.sendWindow; len(c.streams) > 1 {
		n = min(n, max(c.sendWindow-c.reserve, smallWindow-unread))
	}
	if n <= 0 || !c.hasRoom() {
		return 0
	}
	s.sendWindow -= n
	c.sendWindow -= n
	s.sentEnd = end && int(n) == len(p)
	c.writeData(s.id, p[:n], s.sentEnd)
	c.emptyFrames = 0
	return int(n)
}

// await queues a stream for the connection, if it has data and its own window allows some.
func (s *Stream) await() {
	if s.turn == nil && s.queue.Len() > 0 && s.sendWindow > 0 {
		s.turn = s.conn.waiting.PushBack(s)
	}
}

func (s *Stream) dequeue() {
	if s.turn != nil {
		s.conn.waiting.Remove(s.turn)
		s.turn = nil
	}
}

// sendWaiting gives the streams in line a frame each, in turn, while there is room.
func (c *conn) sendWaiting() {
	for held := 0; held < c.waiting.Len() && c.hasRoom() && !c.ended; {
		s := c.waiting.Front().Value.(*Stream)
		peer := s.peer
		n := s.sendFrame(s.queue.Bytes(), s.ending && s.trailers == nil)
		s.queue.Discard(n)
		switch {
		case s.queue.Len() == 0 || s.sendWindow <= 0:
			s.dequeue()
			s.sendEnding()
		case n == 0:
			c.waiting.MoveToBack(s.turn)
			held++ // by the reserve
			continue
		default:
			c.waiting.MoveToBack(s.turn)
		}
		held = 0
		peer.Credit(n)
	}
}
