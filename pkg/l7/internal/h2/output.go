package h2

import (
	"encoding/binary"
	"runtime"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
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

// output holds the frames that wait for the writer.
type output struct {
	loop *loop.Loop
	buf  []byte
	// taken counts the bytes that the writer has been given.
	taken int64
	// usual is the size of the last batch, which the next is likely to have too.
	usual int
	// account is charged for buf, and for the batch that is being written. A backend's connection has none.
	account *loop.Account
	writing loop.Charge

	awake  bool
	alarm  chan struct{}
	signal func()
}

func (o *output) init(l *loop.Loop) {
	o.loop, o.alarm = l, make(chan struct{}, 1)
	o.signal = func() { o.alarm <- struct{}{} }
}

// wake has the writer run after this turn, unless it is at work.
func (o *output) wake() {
	if !o.awake {
		o.awake = true
		o.loop.Later(o.signal)
	}
}

func (o *output) reserve(n int) {
	if len(o.buf)+n <= cap(o.buf) {
		return
	}
	if o.buf == nil {
		n = max(n, o.usual)
		o.wake()
	}
	before := cap(o.buf)
	o.buf = buffer.Grow(o.buf, n)
	o.account.Add(cap(o.buf) - before)
}

// room is how full the output may be for DATA to be added.
func (o *output) room() int {
	if o.account != nil && o.loop.Budget.Crowded() {
		return smallRoom
	}
	return dataRoom
}

// Write serves the framer.
func (o *output) Write(p []byte) (int, error) {
	o.reserve(len(p))
	o.buf = append(o.buf, p...)
	return len(p), nil
}

// writeData bypasses the framer, which would copy the payload once more.
func (o *output) writeData(id uint32, p []byte, end bool) {
	var flags http2.Flags
	if end {
		flags = http2.FlagDataEndStream
	}
	o.reserve(frameHeaderLen + len(p))
	o.buf = append(o.buf, byte(len(p)>>16), byte(len(p)>>8), byte(len(p)), byte(http2.FrameData), byte(flags))
	o.buf = append(binary.BigEndian.AppendUint32(o.buf, id), p...)
}

// position counts all the bytes ever written.
func (o *output) position() int64 { return o.taken + int64(len(o.buf)) }

// writeFrames sends the output until the connection has ended and none is left.
func (c *conn) writeFrames() {
	for range c.out.alarm {
		// Readers that are ready to run may have more for this batch.
		runtime.Gosched()
		for {
			batch, ended := c.takeBatch()
			if batch == nil && ended {
				return
			}
			if batch == nil {
				break
			}
			if err := c.socket.WriteBatch(batch); err != nil {
				// The reader ends the connection, since a GOAWAY may still wait for it.
				_ = c.socket.SetReadDeadline(time.Now().Add(lastWords))
			}
			buffer.Put(batch)
		}
	}
}

func (c *conn) takeBatch() (batch []byte, ended bool) {
	c.loop.Lock()
	defer c.loop.Unlock()

	o := &c.out
	batch, o.buf = o.buf, nil
	o.account.Add(-cap(batch))
	o.writing.Set(o.account, cap(batch))
	if batch == nil {
		o.awake = false
		return nil, c.ended
	}
	o.taken += int64(len(batch))
	o.usual = min(len(batch), o.room())
	if len(batch) >= congested {
		c.drained.Signal()
	}
	c.sendWaiting()
	return batch, c.ended
}
