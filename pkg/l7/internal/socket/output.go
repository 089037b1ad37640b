package socket

import (
	"errors"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// maxUsual is the most buffer space that is preallocated for a batch of output.
const maxUsual = 112 << 10

// Available returns an empty slice with room for n bytes. Appending to it and passing the result
// to Send saves a copy.
func (c *Conn) Available(n int) []byte {
	if c.out.Len() == 0 {
		n = max(n, c.usual)
	}
	c.flushLater()
	return c.out.Available(n)
}

// Send buffers p. The output is written at the end of the event loop's turn.
func (c *Conn) Send(p []byte) {
	if len(p) > 0 {
		c.Available(len(p))
		c.out.Append(p)
	}
}

// Write is Send as an [io.Writer]. It never fails.
func (c *Conn) Write(p []byte) (int, error) {
	c.Send(p)
	return len(p), nil
}

// Buffered returns the number of output bytes that have not been written yet.
func (c *Conn) Buffered() int {
	if c.tls != nil {
		return c.out.Len() + c.tls.sealed.Len()
	}
	return c.out.Len()
}

// Mark is a position in the output stream. given counts the bytes that had been passed to Send, and sent counts the bytes,
// after any encryption, that had been written to the transport.
type Mark struct{ given, sent int64 }

// Mark returns the position of the next byte that will be passed to Send.
func (c *Conn) Mark() Mark { return Mark{c.taken + int64(c.out.Len()), c.sent} }

// Unsent reports whether no byte after m has been written or encrypted yet. If so, [Conn.Withdraw] or [Conn.Sever] ensures
// that the peer never gets any of those bytes.
func (c *Conn) Unsent(m Mark) bool { return c.taken <= m.given }

// Unacknowledged reports whether the peer's TCP has acknowledged none of the bytes written since the mark m was made.
func (c *Conn) Unacknowledged(m Mark) bool {
	return !c.closed && int64(c.transport.unacknowledged()) >= c.sent-m.sent
}

// Withdraw drops the output that has not been written or encrypted yet. The caller must then close the connection.
func (c *Conn) Withdraw() { c.out.Clear() }

func (c *Conn) flushLater() {
	if !c.flushDue {
		c.flushDue = true
		c.poller.flushLater(c)
	}
}

// noteUsual records the size of this turn's output.
func (c *Conn) noteUsual() {
	c.usual = min(c.out.Len(), maxUsual)
	if c.poller.loop.Budget.Crowded() {
		c.usual = 0
	}
}

// flush writes the connection's output at the end of a turn, and continues any shutdown.
func (c *Conn) flush() {
	c.flushDue = false
	before := c.Buffered()
	c.write()
	if c.closed || c.writeErr != nil || c.out.Len() == 0 {
		c.dropUnsendable()
	}
	switch {
	case c.closed:
		return
	case c.writeErr != nil && (c.isClient() || c.readErr != nil):
		c.fail(c.writeErr)
		return
	case c.writeErr != nil:
		c.handle(readable | hungUp)
	}
	if c.progressed || c.Buffered() < before {
		c.progressed = false
		c.receiver.Flushed()
	}
	if c.Buffered() == 0 {
		c.finishShutdown()
	}
	if l := c.shutdown.linger; l != nil && l.timer == nil && !c.closed {
		l.timer = c.poller.loop.After(lingerStep, c.checkLinger)
	}
}

// write passes buffered output to the transport until it would block.
func (c *Conn) write() {
	for c.canWrite() {
		queue := c.nextOutput()
		if queue.Len() == 0 {
			return
		}
		c.wrote(c.transport.write(queue.Bytes(), c.shutdown.write == wanted && queue.Len() == c.Buffered()))
		c.blocked = queue.Len() > 0
	}
}

func (c *Conn) canWrite() bool { return !c.blocked && !c.closed && c.writeErr == nil }

// wrote records the result of a write from the queue that [Conn.nextOutput] returned.
func (c *Conn) wrote(n int, err error) {
	c.sent, c.progressed = c.sent+int64(n), c.progressed || n > 0
	if c.tls != nil {
		c.tls.sealed.Discard(n)
	} else {
		c.out.Discard(n)
		c.taken += int64(n)
	}
	if err != nil && !errors.Is(err, errNotReady) {
		c.writeErr = err
	}
}

// nextOutput returns the queue to write from. Under TLS it first encrypts the next records into that queue.
func (c *Conn) nextOutput() *loop.Queue {
	if c.tls == nil {
		return &c.out
	}
	if c.tls.sealed.Len() == 0 && c.out.Len() > 0 {
		var n int
		n, c.writeErr = c.tls.seal(c.out.Bytes())
		c.out.Discard(n)
		c.taken += int64(n)
	}
	if c.out.Len() == 0 && c.shutdown.write == wanted {
		c.tls.sealEnd()
	}
	return &c.tls.sealed
}

// dropUnsendable frees the output that can no longer be written, and any buffer that was reserved but not used.
func (c *Conn) dropUnsendable() {
	c.out.Clear()
	if c.tls != nil && (c.closed || c.writeErr != nil) {
		c.tls.sealed.Clear()
	}
}
