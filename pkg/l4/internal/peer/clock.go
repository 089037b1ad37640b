package peer

import "time"

// clock converts a sender's timestamps to this node's time. The two nodes' clocks need not agree.
type clock struct {
	// start is when the sender's hello arrived.
	start time.Time
	// offset is the smallest difference seen between a frame's arrival and its timestamp.
	offset time.Duration
}

func (c *clock) now() time.Duration { return time.Since(c.start) }

// delay returns how much longer f was in transit than the quickest frame.
//
// A frame was sent after the heartbeat that it echoes, and before it arrived. Keeping the offset
// within those two bounds follows any drift between the clocks, but never mistakes a lasting
// backlog for drift.
func (c *clock) delay(f *frame) (time.Duration, error) {
	now := c.now()
	if f.echo > now {
		return 0, malformed("the echo of a heartbeat that was never sent")
	}
	c.offset = min(max(c.offset, f.echo-f.sent), now-f.sent)
	return now - f.sent - c.offset, nil
}

func (c *clock) local(senders time.Duration) time.Time { return c.start.Add(senders + c.offset) }
