package socket

import (
	"errors"
	"io"
	"syscall"
)

// A read takes at most maxRead bytes, or smallRead while the memory budget is nearly used up.
const maxRead, smallRead = 128 << 10, 8 << 10

// Pause stops the input until Resume.
func (c *Conn) Pause() { c.paused = true }

// Paused reports whether Pause has been called without a later Resume.
func (c *Conn) Paused() bool { return c.paused }

// Resume undoes Pause. At the end of the event loop's turn it passes the unconsumed input to the receiver again, and then
// continues reading.
func (c *Conn) Resume() {
	if c.paused || c.in.Len() > 0 || c.readErr != nil {
		c.paused = false
		c.poller.loop.Later(func() {
			c.offer(nil)
			c.read()
		})
	}
}

// reading is the result of one read.
type reading struct {
	data []byte
	err  error
}

// read reads and delivers the available input, up to one full buffer.
func (c *Conn) read() {
	for c.wantsInput() {
		c.deliver(c.fetch(c.poller.inputBuffer()))
	}
}

func (c *Conn) wantsInput() bool {
	return c.ready&readable != 0 && !c.paused && c.readErr == nil && !c.closed
}

// fetch reads once. If the buffer fills, further input waits until the loop's other connections have been served.
func (c *Conn) fetch(buf []byte) reading {
	buf = buf[:maxRead]
	if c.poller.loop.Budget.Crowded() {
		buf = buf[:smallRead]
	}
	n, err := c.transport.read(buf)
	full, none := n == len(buf), err != nil && errors.Is(err, errNotReady)
	// After a short read with hungUp set, stay readable: epoll is edge-triggered and will not report the pending EOF again.
	if full || none || c.ready&hungUp == 0 {
		c.ready &^= readable
	}
	if full {
		c.transport.rearm()
	}
	if none || err == nil {
		return reading{data: buf[:n]}
	}
	return reading{err: c.restoreReset(err)}
}

// restoreReset returns the write error in place of an EOF that a TCP reset caused. The kernel reports a reset only once, so
// if a write received that error, the next read sees a plain EOF. A write error of EPIPE means that the peer had sent FIN
// before the reset, so then the EOF is real.
func (c *Conn) restoreReset(err error) error {
	if errors.Is(err, io.EOF) && c.writeErr != nil && !errors.Is(c.writeErr, syscall.EPIPE) {
		return c.writeErr
	}
	return err
}

func (c *Conn) deliver(r reading) {
	p, err := r.data, r.err
	if c.closed || c.readErr != nil {
		return
	}
	if c.shutdown.linger != nil {
		c.discardInput(err)
		return
	}
	if c.tls != nil {
		c.poller.plaintext, err = c.tls.open(c.poller.plaintext[:0], p, err)
		p = c.poller.plaintext
		if c.tls.sealed.Len() > 0 {
			c.flushLater() // reading made TLS produce output, such as an alert or a key update
		}
	}
	c.readErr = err
	if len(p) > 0 || err != nil {
		c.offer(p)
	}
}

// offer passes the receiver the input that it left unconsumed, followed by p.
func (c *Conn) offer(p []byte) {
	switch {
	case c.paused:
		c.in.Append(p)
	case c.in.Len() > 0:
		c.in.Append(p)
		// Detach the buffer, since the receiver may close the connection, which clears c.in, while it still uses the bytes.
		lent := c.in.Take()
		lent.Discard(c.receiver.Receive(lent.Bytes()))
		c.in.Restore(lent)
	case len(p) > 0:
		c.in.Append(p[c.receiver.Receive(p):])
	}
	switch {
	case c.closed || c.shutdown.linger != nil:
		c.in.Clear()
	case c.paused || c.readErr == nil:
	case errors.Is(c.readErr, io.EOF):
		c.receiver.Ended(io.EOF)
	default:
		c.fail(c.readErr)
	}
}
