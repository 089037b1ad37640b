package h2

import (
	"errors"
	"fmt"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// A peer may send freeEmptyFrames consecutive frames that carry no part of a request or response, such as PING or empty
// DATA. Further such frames are limited to emptyFrameRate a second, with a burst of emptyFrameBurst.
const (
	freeEmptyFrames = 100
	emptyFrameBurst = 900
	emptyFrameRate  = 100
	maxSettings     = 100 // in one frame
)

// Receive implements [socket.Receiver].
func (c *conn) Receive(p []byte) int {
	c.in, c.lastReceived = p, c.loop.Now()
	for !c.ended && !c.congested && c.in.hasFrame() {
		if err := c.receiveFrame(); err != nil {
			c.fail(err)
		}
		if c.block.timer != nil && !c.block.open {
			c.block.stopTimer()
		}
		// Flow control does not limit the HEADERS and control frames that lbd sends in reply. If a client does not read
		// them, stop reading from that client, or the output buffer would grow without bound.
		c.congested = c.server && !c.ended && c.socket.Buffered() >= congested
		if c.congested {
			c.socket.Pause()
		}
	}
	if c.server && !c.ended && !c.congested && c.block.timer == nil && (c.block.open || c.in.mayBeginHead()) {
		c.block.startTimer(c.loop.After(stream.GreetingTimeout, func() { c.fail(errSlowHead) }))
	}
	used := len(p) - len(c.in)
	c.in = nil
	return used
}

// readFrameHeader bypasses the framer for the usual frames, in which it would find no fault and which leave its state as it is.
// The framer parses a payload only for a header that it has read itself, so receiveFrame must bypass it for all of these too.
func (c *conn) readFrameHeader() (http2.FrameHeader, error) {
	h := c.in.peekHeader()
	usual := h.Type == http2.FrameData || isPlainHeaders(h) && h.Flags.Has(http2.FlagHeadersEndHeaders)
	if !usual || c.block.open || h.Length > maxFrameLen {
		return c.framer.ReadFrameHeader()
	}
	c.in.next(frameHeaderLen)
	return h, nil
}

// isPlainHeaders reports whether a frame is a stream's HEADERS with neither padding nor priority, whose payload needs no parsing.
func isPlainHeaders(h http2.FrameHeader) bool {
	return h.Type == http2.FrameHeaders && h.StreamID != 0 && h.Flags&(http2.FlagHeadersPadded|http2.FlagHeadersPriority) == 0
}

func (c *conn) receiveFrame() error {
	header, err := c.readFrameHeader()
	switch {
	case err != nil:
		return c.protocolErrorFor(err)
	case !c.gotSettings && (header.Type != http2.FrameSettings || header.Flags.Has(http2.FlagSettingsAck)):
		return protocolError{http2.ErrCodeProtocol, "the first frame is not SETTINGS"}
	case header.Type == http2.FrameData:
		// Bypass the framer, which would copy the payload.
		return c.receiveData(header, c.in.next(int(header.Length)))
	case isPlainHeaders(header):
		c.beginBlock(header, false)
		return c.receiveFragment(c.in.next(int(header.Length)), header.Flags.Has(http2.FlagHeadersEndHeaders))
	}

	frame, err := c.framer.ReadFrameForHeader(header)
	if _, zero := errors.AsType[http2.StreamError](err); zero && header.Type == http2.FrameWindowUpdate {
		return c.receiveStreamWindow(header.StreamID, 0)
	}
	if err != nil {
		return c.protocolErrorFor(err)
	}

	switch f := frame.(type) {
	case *http2.HeadersFrame:
		c.beginBlock(header, f.HasPriority() && f.Priority.StreamDep == f.StreamID)
		return c.receiveFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		return c.receiveFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.WindowUpdateFrame:
		return c.receiveWindow(f)
	case *http2.RSTStreamFrame:
		return c.receiveReset(f)
	default:
		return errors.Join(c.receiveControl(frame), c.countEmptyFrame())
	}
}

// protocolErrorFor converts an error from the framer into a connection error to send to the peer.
func (c *conn) protocolErrorFor(err error) error {
	fault := protocolError{http2.ErrCodeProtocol, err.Error()}
	if code, ok := errors.AsType[http2.ConnectionError](err); ok {
		fault.code = http2.ErrCode(code)
	} else if errors.Is(err, http2.ErrFrameTooLarge) {
		fault.code = http2.ErrCodeFrameSize
	}
	if detail := c.framer.ErrorDetail(); detail != nil {
		fault.why = detail.Error()
	}
	return fault
}

// find looks up a stream. It returns nil for a closed stream, and an error for a stream that was never opened.
func (c *conn) find(id uint32, frame http2.FrameType) (*Stream, error) {
	if id%2 == 0 || id > c.lastID {
		return nil, protocolError{http2.ErrCodeProtocol, fmt.Sprintf("%v on idle stream %d", frame, id)}
	}
	return c.streams[id], nil
}

func (c *conn) receiveData(header http2.FrameHeader, payload []byte) error {
	s, err := c.find(header.StreamID, header.Type)
	if err != nil {
		return err
	}
	data := payload
	if header.Flags.Has(http2.FlagDataPadded) {
		if len(payload) == 0 || int(payload[0]) >= len(payload) {
			return protocolError{http2.ErrCodeProtocol, "DATA with more padding than payload"}
		}
		data = payload[1 : len(payload)-int(payload[0])]
	}
	c.creditConn(header.Length)

	end := header.Flags.Has(http2.FlagDataEndStream)
	if s == nil {
		c.role.receiveClosedData(header.StreamID)
	} else {
		s.receiveData(data, len(payload), end)
	}
	if len(data) == 0 && (!end || s == nil) {
		return c.countEmptyFrame()
	}
	c.emptyFrames, c.pings = 0, 0
	return nil
}

func (c *conn) receiveReset(f *http2.RSTStreamFrame) error {
	s, err := c.find(f.StreamID, f.Type)
	if s == nil {
		return errors.Join(err, c.countEmptyFrame())
	}
	failure := stream.Failure{Code: f.ErrCode, Err: http2.StreamError{StreamID: s.id, Code: f.ErrCode}}
	if f.ErrCode == http2.ErrCodeRefusedStream {
		failure.Fate = stream.Refused
	}
	s.close().Reset(failure)
	if !s.sentHead {
		c.role.countReset()
	}
	return nil
}

// receiveControl handles SETTINGS, PING, GOAWAY, PRIORITY and PUSH_PROMISE. It ignores frames of an unknown type.
func (c *conn) receiveControl(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return c.receiveSettings(f)
		}
	case *http2.PingFrame:
		if f.IsAck() {
			c.role.receivePong(f.Data)
		} else {
			_ = c.framer.WritePing(true, f.Data)
		}
	case *http2.GoAwayFrame:
		c.role.receiveGoAway(f.LastStreamID)
	case *http2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return protocolError{http2.ErrCodeProtocol, "a stream depends on itself"}
		}
	case *http2.PushPromiseFrame:
		return protocolError{http2.ErrCodeProtocol, "push is off"}
	}
	return nil
}

func (c *conn) receiveSettings(f *http2.SettingsFrame) error {
	if f.NumSettings() > maxSettings {
		return protocolError{http2.ErrCodeEnhanceYourCalm, "too many settings"}
	}
	window := c.peer.window
	err := f.ForeachSetting(func(setting http2.Setting) error {
		if err := setting.Valid(); err != nil {
			return c.protocolErrorFor(err)
		}
		switch setting.ID {
		case http2.SettingInitialWindowSize:
			window = int64(setting.Val)
		case http2.SettingHeaderTableSize:
			c.encoder.resize(setting.Val)
		case http2.SettingMaxConcurrentStreams:
			c.peer.streams = setting.Val
		case http2.SettingMaxHeaderListSize:
			c.peer.headerBytes = setting.Val
		default:
		}
		return nil
	})
	if err == nil && window != c.peer.window {
		err = c.moveWindows(window)
	}
	if err != nil {
		return err
	}
	_ = c.framer.WriteSettingsAck()
	c.gotSettings = true
	c.sendWaiting()
	c.role.limitsChanged()
	return nil
}

func (c *conn) countEmptyFrame() error {
	c.emptyFrames++
	if c.emptyFrames > freeEmptyFrames && !c.emptyFrameLimit.AllowN(c.loop.Now(), 1) {
		return protocolError{http2.ErrCodeEnhanceYourCalm, "too many frames that carry nothing"}
	}
	return nil
}
