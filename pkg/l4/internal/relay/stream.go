package relay

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

const (
	// After a read of at least spliceFrom bytes, the next read uses splice. Smaller amounts are cheaper to copy.
	spliceFrom = 16 << 10
	// readsPerTurn is how many times in a row a stream may read before the poller's other connections are served.
	readsPerTurn = 4

	// closedEvents mean that EOF or an error follows the input that is waiting.
	closedEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	// lastingEvents are the events that stay recorded in peer.seen. EPOLLPRI means urgent data, at which a read stops
	// short and splice stalls.
	lastingEvents = closedEvents | unix.EPOLLPRI
)

// peer is one of the two sockets of a proxied TCP connection (a pair): the client's or the backend's.
type peer struct {
	rawtcp.Socket
	pair *pair
	// tls is nil unless the pair is one end of a TLS session with the peer. A backend has one only if the client has.
	tls *tlsSession
	// watched is set while the poller reports the socket's events, which then carry id.
	watched bool
	id      watchID
	// readable and writable stay set until a read or a write finds that the socket is
	// not ready, since epoll reports each event only once.
	readable, writable bool
	seen               uint32 // the lastingEvents that have occurred
	// finished is set once the peer has been sent a FIN.
	finished bool
	// broken is set once a write to the peer has failed.
	broken bool
}

func (p *peer) note(events uint32) {
	p.seen |= events & lastingEvents
	p.readable = p.readable || events&(unix.EPOLLIN|lastingEvents) != 0
	p.writable = p.writable || events&(unix.EPOLLOUT|unix.EPOLLHUP|unix.EPOLLERR) != 0
}

// read reads once. It returns 0 and no error if nothing is waiting, and [io.EOF] with or after the last bytes.
func (p *peer) read(buf []byte) (int, error) {
	n, err := p.Receive(buf)
	switch {
	case errors.Is(err, unix.EAGAIN):
		p.readable = false
		return 0, nil
	case n == 0 && err == nil:
		return 0, io.EOF
	case err == nil && n < len(buf) && p.seen == unix.EPOLLRDHUP:
		return n, io.EOF // The FIN had already arrived, so this short read took the last of the payload.
	case n < len(buf) && p.seen == 0:
		p.readable = false // A short read has emptied the socket, and new input will cause an event.
	}
	return n, err
}

// stream is one direction of a pair, whose lock guards it.
type stream struct {
	src, dst *peer
	way      direction
	// pending holds the payload that has been read, but not yet written to dst.
	pending []byte
	// buf is the pooled buffer that pending points into, if any.
	buf *buffer
	// borrowed is set while pending points into the poller's buffer.
	borrowed bool
	// pipe holds the payload that has been spliced from src, but not yet to dst. It is nil while there is none.
	pipe *pipe
	// piped is the number of bytes in pipe.
	piped int
	// bulk is set if the latest read was so large that the next read should use splice.
	bulk bool
	// readErr is the error that ended the reading from src, such as [io.EOF].
	readErr error
	// ended is set once the end of the stream has been passed on to dst, or dst has failed.
	ended bool
}

// holds reports whether the stream has read payload that it has not written.
func (s *stream) holds() bool { return len(s.pending) > 0 || s.piped > 0 }

func (s *stream) wantsInput() bool {
	return s.src.readable && !s.holds() && s.readErr == nil && !s.ended
}

// pump moves a stream's payload until one of its sockets would block.
func (p *pair) pump(s *stream) {
	for reads := 0; !s.ended && !p.aborted; {
		switch {
		case s.holds() && !s.dst.writable:
			return
		case s.holds():
			p.flush(s)
		case s.readErr != nil:
			p.finish(s)
		case !s.src.readable:
			return
		case reads == readsPerTurn:
			p.poller.rearm(s.src)
			return
		default:
			reads++
			p.fill(s)
		}
	}
}

// fill reads once from a stream's source. The stream must be empty, except that a new stream may hold a PROXY header.
func (p *pair) fill(s *stream) {
	if s.bulk && s.src.seen == 0 && p.client.tls == nil {
		s.pipe = p.listener.pollers.pipes.get()
	}
	switch {
	case p.client.tls != nil:
		p.fillThroughTLS(s)
	case s.pipe != nil:
		p.noteRead(s, s.spliceIn())
	default:
		s.buf, s.borrowed = buffers.Get().(*buffer), false
		p.readInto(s, s.buf[:])
	}
	if !s.holds() {
		p.empty(s)
	}
}

// readInto copies the stream's pending payload to the start of buf, and appends the result of one read. That part
// of buf becomes the pending payload. It returns the size of the read.
func (p *pair) readInto(s *stream, buf []byte) (n int) {
	held := copy(buf, s.pending)
	n, s.readErr = s.src.read(buf[held:])
	s.pending = buf[:held+n]
	p.noteRead(s, n)
	return n
}

func (p *pair) noteRead(s *stream, n int) {
	if n == 0 {
		return
	}
	s.bulk = n >= spliceFrom
	p.record(s.way, n)
	// A connection that ends after one request and one reply never needs NoDelay, which saves it a packet and two system calls.
	if p.noDelayLater && s.readErr == nil {
		p.noDelayLater = false
		p.backend.NoDelay()
	}
}

// spliceIn fills the stream's pipe, and returns the number of bytes.
func (s *stream) spliceIn() int {
	var err error
	switch s.piped, err = rawtcp.Splice(int(s.src.Socket), s.pipe.in, pipeBytes); {
	case errors.Is(err, unix.EAGAIN):
		s.src.readable = false
	case err != nil:
		s.readErr = err
	case s.piped == 0:
		s.bulk = false // Splice returns 0 at EOF, but also at urgent data that is followed by a FIN. A plain read must confirm the end.
	}
	return s.piped
}

// flush writes once to a stream's destination.
func (p *pair) flush(s *stream) {
	var n int
	var err error
	if s.piped > 0 {
		n, err = rawtcp.Splice(s.pipe.out, int(s.dst.Socket), s.piped)
		s.piped -= n
	} else {
		// If the source has sent its FIN, this stream's FIN will follow the payload at once. Send is then told that
		// more is coming, so that the kernel can put both in one packet.
		n, err = s.dst.Send(s.pending, s.src.seen == unix.EPOLLRDHUP && !s.src.broken)
		s.pending = s.pending[n:]
	}
	p.afterWrite(s, err)
}

func (p *pair) afterWrite(s *stream, err error) {
	switch {
	case errors.Is(err, unix.EAGAIN):
		s.dst.writable = false
	case err != nil:
		p.fail(s)
	case !s.holds():
		p.empty(s)
	}
}

// empty releases a stream's buffer and pipe, and drops any payload in them.
func (p *pair) empty(s *stream) {
	if s.buf != nil {
		buffers.Put(s.buf)
	}
	if s.pipe != nil {
		p.listener.pollers.pipes.put(s.pipe, s.piped == 0)
	}
	s.pending, s.buf, s.borrowed, s.pipe, s.piped = nil, nil, false, nil, 0
}

// finish passes on the end of a stream, as a FIN or a reset. The kernel reports a reset only once, so if a write to the
// source got the error, the read sees EOF instead. Such an EOF is passed on as a reset too, since a FIN would make a
// truncated stream look complete.
func (p *pair) finish(s *stream) {
	s.ended = true
	switch {
	case !errors.Is(s.readErr, io.EOF) || s.src.broken:
		p.endWith(s.way.senderReset())
		p.aborted = true
	case p.upload.ended && p.download.ended: // Closing the socket sends the FIN.
	case s.dst.CloseWrite() == nil:
		s.dst.finished = true
	default:
		p.fail(s)
	}
}

// fail ends a stream whose destination can no longer be written to. The reset is delayed until the opposite stream ends,
// since that stream may still hold a response which explains the failure.
func (p *pair) fail(s *stream) {
	s.ended, s.dst.broken = true, true
	p.endWith((!s.way).senderReset())
	p.empty(s)
	p.setTimer(finalWriteTimeout)
}
