package peer

import "time"

// clock turns a sender's times into this node's, which need not agree.
type clock struct {
	// start is when the sender's hello arrived.
	start time.Time
	// offset is the least that this node's time was ahead of a frame's.
	offset time.Duration
}

func (c *clock) now() time.Duration { return time.Since(c.start) }

// delay returns how much longer than the quickest frame f took.
//
// A frame was sent after the beat that it echoes and before it arrived. Keeping
// the offset within those two bounds follows any drift between the clocks, and
// yet never takes a lasting backlog for drift.
func (c *clock) delay(f *frame) (time.Duration, error) {
	now := c.now()
	if f.echo > now {
		return 0, malformed("the echo of a beat that was never sent")
	}
	c.offset = min(max(c.offset, f.echo-f.sent), now-f.sent)
	return now - f.sent - c.offset, nil
}

func (c *clock) local(senders time.Duration) time.Time { return c.start.Add(senders + c.offset) }
