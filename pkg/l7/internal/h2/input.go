package h2

import (
	"io"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
)

// The input starts small, and doubles whenever a read fills it. It never shrinks, and clients are many.
const minInput, maxClientInput, maxBackendInput = 4 << 10, 32 << 10, 128 << 10

// input holds what has been read from the socket. Frames are taken from it only
// when they are whole, so parsing never blocks.
type input struct {
	buf   []byte
	start int
	limit int // on its capacity
}

// fill reads once.
func (in *input) fill(r io.Reader) error {
	wasFull := len(in.buf) == cap(in.buf)
	in.buf, in.start = in.buf[:copy(in.buf, in.buf[in.start:])], 0
	if wasFull && cap(in.buf) < in.limit {
		in.buf = buffer.Grow(in.buf, max(2*cap(in.buf), minInput)-len(in.buf))
	}
	n, err := r.Read(in.buf[len(in.buf):cap(in.buf)])
	in.buf = in.buf[:len(in.buf)+n]
	if n > 0 {
		return nil // the next read fails again
	}
	return err
}

// hasFrame reports whether a whole frame is in, or the header of one too long.
func (in *input) hasFrame() bool {
	b := in.buf[in.start:]
	if len(b) < frameHeaderLen {
		return false
	}
	length := int(b[0])<<16 | int(b[1])<<8 | int(b[2])
	return length > maxFrameLen || len(b) >= frameHeaderLen+length
}

// mayBeginHead reports whether the part of a frame that is in could be that of a HEADERS frame.
func (in *input) mayBeginHead() bool {
	const typeAt = 3
	b := in.buf[in.start:]
	return len(b) > 0 && (len(b) <= typeAt || http2.FrameType(b[typeAt]) == http2.FrameHeaders)
}

// next returns n bytes, which are valid until fill.
func (in *input) next(n int) []byte {
	in.start += n
	return in.buf[in.start-n : in.start]
}

// Read serves the framer.
func (in *input) Read(p []byte) (int, error) { return copy(p, in.next(len(p))), nil }
