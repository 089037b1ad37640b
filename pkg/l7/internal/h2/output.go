package h2

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

const (
	// dataRoom is how full the output may be for DATA to be added. The rest waits
	// in its stream, where it holds up no other.
	dataRoom = 112 << 10
	// smallRoom takes its place for a client while memory is short, and bounds each frame too.
	smallRoom = 7 << 10
	// congested is how full it may be for new streams to be taken on. Only a peer
	// that does not read lets it get there.
	congested = 1 << 20
)

// room is how full the output may be for DATA to be added.
func (c *conn) room() int {
	if c.server && c.loop.Budget.Crowded() {
		return smallRoom
	}
	return dataRoom
}

// writeData bypasses the framer, which would copy the payload once more.
func (c *conn) writeData(id uint32, p []byte, end bool) {
	var flags http2.Flags
	if end {
		flags = http2.FlagDataEndStream
	}
	frame := c.socket.Available(frameHeaderLen + len(p))
	frame = append(frame, byte(len(p)>>16), byte(len(p)>>8), byte(len(p)), byte(http2.FrameData), byte(flags))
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
