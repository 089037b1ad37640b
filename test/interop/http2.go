package interop

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	frameHeaderSize = 9
	maxFrameSize    = 16 << 10
	defaultWindow   = 65535
	// ownWindow is more than any row sends.
	ownWindow = 1 << 30
)

// session is either end of an HTTP/2 connection. It works on frames, so that it
// can send what net/http would refuse, and it acts only when it is called.
type session struct {
	socket *socket
	framer *frames.Framer
	// next holds the frame that framer reads, and consumed counts the bytes before the one after it.
	next     strings.Reader
	consumed int
	decoder  *hpack.Decoder
	// block gathers the header block that is arriving.
	block     []byte
	blockEnds bool

	streams               []*h2Stream
	window, initialWindow int
}

type h2Stream struct {
	id       uint32
	received []*message
	// gone is set once the stream is reset or its connection has ended.
	gone bool

	// credit is what the window has gained over its initial size.
	credit int
	// These say how much of the messages has been sent.
	heads, bodyBytes int
	ended            bool
}

func newSession(s *socket, isClient bool) *session {
	c := &session{socket: s, decoder: hpack.NewDecoder(4096, nil), window: defaultWindow, initialWindow: defaultWindow}
	c.framer = frames.NewFramer(s, &c.next)
	// A failed write shows as the connection's end, here and below.
	if isClient {
		_, _ = io.WriteString(s, frames.ClientPreface)
	} else {
		c.consumed = len(frames.ClientPreface)
	}
	_ = c.framer.WriteSettings(frames.Setting{ID: frames.SettingInitialWindowSize, Val: ownWindow})
	_ = c.framer.WriteWindowUpdate(0, ownWindow)
	return c
}

func (c *session) stream(id uint32) *h2Stream {
	for _, s := range c.streams {
		if s.id == id {
			return s
		}
	}
	c.streams = append(c.streams, &h2Stream{id: id})
	return c.streams[len(c.streams)-1]
}

// poll acts on the frames that have arrived.
func (c *session) poll() error {
	r := c.socket.read()
	for len(r.text) >= c.consumed+frameHeaderSize {
		rest := r.text[c.consumed:]
		size := frameHeaderSize + int(rest[0])<<16 + int(rest[1])<<8 + int(rest[2])
		if len(rest) < size {
			break
		}
		c.next.Reset(rest[:size])
		c.consumed += size
		frame, err := c.framer.ReadFrame()
		if err == nil {
			err = c.handle(frame)
		}
		if err != nil {
			return fmt.Errorf("%w a bad frame: %w", errMalformed, err)
		}
	}
	if r.ended != open {
		for _, s := range c.streams {
			s.abort()
		}
	}
	return nil
}

func (c *session) handle(frame frames.Frame) error {
	id := frame.Header().StreamID
	switch f := frame.(type) {
	case *frames.SettingsFrame:
		if size, ok := f.Value(frames.SettingInitialWindowSize); ok {
			c.initialWindow = int(size)
		}
		if !f.IsAck() {
			_ = c.framer.WriteSettingsAck()
		}
	case *frames.PingFrame:
		if !f.IsAck() {
			_ = c.framer.WritePing(true, f.Data)
		}
	case *frames.WindowUpdateFrame:
		if id == 0 {
			c.window += int(f.Increment)
		} else {
			c.stream(id).credit += int(f.Increment)
		}
	case *frames.RSTStreamFrame:
		c.stream(id).abort()
	case *frames.HeadersFrame:
		c.block, c.blockEnds = nil, f.StreamEnded()
		return c.addToBlock(id, f.HeaderBlockFragment(), f.HeadersEnded())
	case *frames.ContinuationFrame:
		return c.addToBlock(id, f.HeaderBlockFragment(), f.HeadersEnded())
	case *frames.DataFrame:
		m := final(c.stream(id).received)
		if m == nil {
			return fmt.Errorf("DATA before HEADERS on stream %d", id)
		}
		m.body += string(f.Data())
		if f.StreamEnded() {
			m.progress = whole
		}
	}
	return nil
}

func (c *session) addToBlock(id uint32, fragment []byte, complete bool) error {
	if c.block = append(c.block, fragment...); !complete {
		return nil
	}
	list, err := c.decoder.DecodeFull(c.block)
	if err != nil {
		return err
	}
	m, s := fromHeaderList(list), c.stream(id)
	if begun := final(s.received); begun != nil {
		begun.trailers = m.fields
		begun.note(m.flaw)
		m = begun
	} else {
		s.received = append(s.received, m)
	}
	if c.blockEnds || m.interim() {
		m.progress = whole
	}
	return nil
}

func fromHeaderList(list []hpack.HeaderField) *message {
	m := &message{}
	for _, f := range list {
		switch f.Name {
		case ":scheme":
		case ":method":
			m.method = f.Value
		case ":path":
			m.target = f.Value
		case ":authority":
			m.fields = append(m.fields, field{"host", f.Value})
		case ":status":
			m.status, _ = strconv.Atoi(f.Value) // The comparison fails on 0.
		default:
			// RFC 9113, section 8.2.
			if f.Name == "" || strings.ContainsFunc(f.Name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' || 'A' <= r && r <= 'Z' }) ||
				f.Value != trim(f.Value) || strings.ContainsAny(f.Value, "\r\n\x00") || !allowedInHTTP2(m, field{f.Name, f.Value}) {
				m.note("the header " + brief(f.Name) + " in HTTP/2")
			}
			m.fields = append(m.fields, field{f.Name, f.Value})
		}
	}
	if len(m.fields.tokens("Content-Length")) > 1 {
		m.note("more than one length")
	}
	return m
}

func allowedInHTTP2(m *message, f field) bool {
	return !m.hopByHop(f.name) || strings.EqualFold(f.name, "TE") && f.value == "trailers"
}

func (s *h2Stream) abort() {
	s.gone = true
	if m := final(s.received); m != nil && m.progress == open {
		m.progress = cut
	}
}

// send sends what is new in a stream's messages. It returns errPending while the window is shut.
func (c *session) send(s *h2Stream, messages []*message) error {
	if s.gone || s.ended {
		return nil
	}
	for _, m := range messages[s.heads:] {
		s.heads++
		s.ended = !m.interim() && m.progress == whole && m.body == "" && !m.chunked
		c.writeHeaders(s.id, toHeaderList(m), s.ended)
	}
	m := final(messages)
	if m == nil || s.ended {
		return nil
	}
	for s.bodyBytes < len(m.body) {
		n := min(len(m.body)-s.bodyBytes, maxFrameSize, c.window, c.initialWindow+s.credit-s.bodyBytes)
		if n <= 0 {
			return fmt.Errorf("%w for a window", errPending)
		}
		data := m.body[s.bodyBytes:][:n]
		s.bodyBytes, c.window = s.bodyBytes+n, c.window-n
		s.ended = s.bodyBytes == len(m.body) && m.progress == whole && !m.chunked
		_ = c.framer.WriteData(s.id, s.ended, []byte(data))
	}
	if m.progress == whole && !s.ended {
		s.ended = true
		if len(m.trailers) > 0 {
			c.writeHeaders(s.id, m.trailers, true)
		} else {
			_ = c.framer.WriteData(s.id, true, nil)
		}
	}
	return nil
}

func toHeaderList(m *message) fields {
	list := fields{{":status", strconv.Itoa(m.status)}}
	if m.method != "" {
		list = fields{{":method", m.method}, {":scheme", "http"}, {":authority", m.fields.values("Host")[0]}, {":path", m.target}}
	}
	for _, f := range m.fields {
		if allowedInHTTP2(m, f) && !strings.EqualFold(f.name, "Host") {
			list = append(list, f)
		}
	}
	return list
}

func (c *session) writeHeaders(id uint32, list fields, endStream bool) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, f := range list {
		// Sensitive fields stay out of the dynamic table, so the encoder has no state to keep.
		_ = encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(f.name), Value: f.value, Sensitive: true})
	}
	first := block.Next(maxFrameSize)
	_ = c.framer.WriteHeaders(frames.HeadersFrameParam{StreamID: id, BlockFragment: first, EndStream: endStream, EndHeaders: block.Len() == 0})
	for block.Len() > 0 {
		fragment := block.Next(maxFrameSize)
		_ = c.framer.WriteContinuation(id, block.Len() == 0, fragment)
	}
}

func (c *session) reset(s *h2Stream, code frames.ErrCode) {
	s.ended = true
	_ = c.framer.WriteRSTStream(s.id, code)
}
