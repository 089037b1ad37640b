package socket

import (
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

const (
	// lastStall is how long a connection that is closing waits for a peer that does not read.
	lastStall = 5 * time.Minute
	// Once the peer has everything, it may be silent for lingerStep, and go on sending for maxLinger.
	lingerStep = 500 * time.Millisecond
	maxLinger  = 30 * time.Second
	// firstFlight is what TCP sends on a new connection before it waits for the peer.
	firstFlight = 14_000
)

// progress is how far the end of the output has come.
type progress uint8

const (
	unwanted progress = iota
	wanted
	done
)

// shutdown is the state of a connection that is on its way out.
type shutdown struct {
	write progress
	// linger is nil while the receiver still gets the input.
	linger *linger
}

// linger holds a connection open, and discards its input, until it is safe to close.
type linger struct {
	timer *loop.Timer
	// brief means that it is safe as soon as the output has left.
	brief bool
	// reset means that the close is a TCP reset.
	reset bool
	// heard means that input has come since the last check.
	heard bool
	// delivered counts what the peer had confirmed at the last check, and moved is when that last grew.
	delivered int64
	moved     time.Time
}

// CloseWrite ends the output, once that has left.
func (c *Conn) CloseWrite() {
	if c.shutdown.write == unwanted {
		c.shutdown.write = wanted
		c.flushLater()
	}
}

// Close ends the output, and closes once the peer has had time to read it. Input after the close
// would draw a TCP reset, which can destroy that. The receiver hears no more.
func (c *Conn) Close() {
	c.CloseWrite()
	c.beginLinger()
}

// CloseWhenSent is Close for a peer that has said that it will send no more. It spares the wait only
// if all the output leaves at once, since the peer may send more all the same, as TLS does at its end.
func (c *Conn) CloseWhenSent() {
	c.Close()
	c.shutdown.linger.brief = c.tls == nil && c.Mark().given <= firstFlight
}

// AbortWhenSent is Abort, once the peer has all the output.
func (c *Conn) AbortWhenSent() {
	c.beginLinger()
	c.shutdown.linger.reset = true
}

// CloseAfterPeer is Close for a peer that has said that it will close. Whoever closes first keeps
// the pair of ports in TIME-WAIT, and a proxy would run out of ports.
func (c *Conn) CloseAfterPeer() { c.beginLinger() }

func (c *Conn) beginLinger() {
	if c.shutdown.linger != nil {
		return
	}
	c.shutdown.linger, c.receiver = &linger{moved: c.poller.loop.Now()}, discard{}
	c.in.Clear()
	c.Resume()
	c.flushLater()
}

// checkLinger closes a lingering connection that has waited long enough.
func (c *Conn) checkLinger() {
	l, now, unacknowledged := c.shutdown.linger, c.poller.loop.Now(), c.transport.unacknowledged()
	if delivered := c.sent - int64(unacknowledged); delivered > l.delivered {
		l.delivered, l.moved = delivered, now
	}
	switch pending := unacknowledged+c.Buffered() > 0; {
	case pending && now.Sub(l.moved) >= lastStall:
		c.Abort()
	case !pending && (l.reset || !l.heard || now.Sub(l.moved) >= maxLinger):
		c.Sever()
	default:
		l.heard = false
		l.timer = c.poller.loop.After(lingerStep, c.checkLinger)
	}
}

// discardInput takes a read of a lingering connection.
func (c *Conn) discardInput(err error) {
	c.shutdown.linger.heard = true
	c.readErr = err
	if err != nil {
		c.flushLater()
	}
}

// finishShutdown does what has waited for the output to leave.
func (c *Conn) finishShutdown() {
	switch s := &c.shutdown; {
	case c.closed || c.transport.busy():
	case s.linger != nil && s.linger.reset:
		if c.transport.unacknowledged() == 0 {
			c.Sever()
		}
	case s.linger != nil && (s.linger.brief || c.readErr != nil):
		c.Sever()
	case s.write == wanted:
		s.write = done
		c.transport.closeWrite()
	}
}

// Sever closes at once, and drops the output that has not left. The receiver hears no more.
func (c *Conn) Sever() { c.close(false, nil) }

// Abort closes with a TCP reset, which the peer cannot take for the end of a message. What the
// kernel takes of the output at once goes before it.
func (c *Conn) Abort() {
	c.write()
	c.close(true, nil)
}

func (c *Conn) fail(err error) { c.close(false, err) }

// close tells the receiver of a cause that is not nil.
func (c *Conn) close(reset bool, cause error) {
	if c.closed {
		return
	}
	receiver := c.receiver
	c.closed, c.receiver = true, discard{}
	// After a FIN, a client could take what it has got for all that there is.
	c.transport.close(reset || c.isClient() && c.Buffered() > 0 || c.shutdown.linger != nil && c.shutdown.linger.reset)
	c.in.Clear()
	c.dropUnsendable()
	if l := c.shutdown.linger; l != nil {
		l.timer.Stop()
	}
	if cause != nil {
		receiver.Ended(cause)
	}
	if c.onClose != nil {
		c.poller.loop.Later(c.onClose)
	}
}
