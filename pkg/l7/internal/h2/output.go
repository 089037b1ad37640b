package h2

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

const (
	// dataRoom is the amount of buffered output below which DATA frames are added. Further data waits in its
	// stream's queue, where it does not delay other streams.
	dataRoom = 112 << 10
	// smallRoom replaces dataRoom on connections from clients while the memory budget is nearly used up. It then also limits
	// the size of each DATA frame.
	smallRoom = 7 << 10
	// congested is the amount of buffered output at which a connection takes no new streams. Only a peer that stops reading reaches it.
	congested = 1 << 20
)

// room returns the amount of buffered output below which DATA frames are added.
func (c *conn) room() int {
	if c.server && c.loop.Budget.Crowded() {
		return smallRoom
	}
	return dataRoom
}

func (c *conn) writeData(id uint32, p []byte, end bool) {
	var flags http2.Flags
	if end {
		flags = http2.FlagDataEndStream
	}
	c.writeFrame(http2.FrameData, flags, id, p)
}

// writeBlock sends an encoded header block, as a HEADERS frame and any CONTINUATION frames.
func (c *conn) writeBlock(id uint32, block []byte, end bool) {
	kind, flags := http2.FrameHeaders, http2.Flags(0)
	if end {
		flags = http2.FlagHeadersEndStream
	}
	for ; len(block) > maxFrameLen; block = block[maxFrameLen:] {
		c.writeFrame(kind, flags, id, block[:maxFrameLen])
		kind, flags = http2.FrameContinuation, 0
	}
	c.writeFrame(kind, flags|http2.FlagHeadersEndHeaders, id, block)
}

// writeFrame bypasses the framer, which would copy the payload once more.
func (c *conn) writeFrame(kind http2.FrameType, flags http2.Flags, id uint32, p []byte) {
	frame := c.socket.Available(frameHeaderLen + len(p))
	frame = append(frame, byte(len(p)>>16), byte(len(p)>>8), byte(len(p)), byte(kind), byte(flags))
	c.socket.Send(append(binary.BigEndian.AppendUint32(frame, id), p...))
}

// Flushed implements [socket.Receiver].
func (c *conn) Flushed() {
	if c.congested && c.socket.Buffered() < congested {
		c.congested = false
		c.socket.Resume()
	}
	c.sendWaiting()
}
