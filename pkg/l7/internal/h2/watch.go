package h2

import (
	"errors"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// A connection to a backend can die without a FIN, and only a PING tells that from
// a slow answer. gRPC servers hang up on the fourth PING since they last sent a
// message, unless those are five minutes apart, so PINGs are spent with care.
const (
	watchInterval = 500 * time.Millisecond
	// requestSilence is how long a new request waits before a PING, and
	// streamSilence how long streams that are merely open do.
	requestSilence = 2 * time.Second
	streamSilence  = 30 * time.Second
	maxPings       = 3
	politeInterval = 5*time.Minute + 10*time.Second
	// A connection takes no new requests after doubtAfter more, and is closed when a
	// PING has gone unanswered for pingTimeout.
	doubtAfter  = time.Second
	pingTimeout = 8 * time.Second
)

var errSilent = errors.New("the backend does not answer a PING")

// watch holds the times by which a [Client] judges its connection.
type watch struct {
	timer *loop.Timer
	// asked is when the first request went out since the backend was last heard.
	asked  time.Time
	pinged time.Time
	used   time.Time
}

func (c *Client) noteRequest() {
	w := &c.watch
	if w.used = c.loop.Now(); w.asked.Before(c.heard) {
		w.asked = w.used
	}
}

// unanswered returns how long the backend has been silent since a request, or zero.
func (c *Client) unanswered() time.Duration {
	if c.watch.asked.Before(c.heard) {
		return 0
	}
	return c.loop.Now().Sub(c.watch.asked)
}

func (c *Client) suspect() bool { return c.unanswered() > requestSilence+doubtAfter }

func (c *Client) check() {
	w, now := &c.watch, c.loop.Now()
	w.timer = c.loop.After(watchInterval, c.check)
	if len(c.streams) > 0 {
		w.used = now
	}

	pinging, polite := w.pinged.After(c.heard), now.Sub(w.pinged) > politeInterval
	switch {
	case pinging && now.Sub(w.pinged) > pingTimeout:
		c.Close(errSilent)
	case now.Sub(w.used) > stream.UpstreamIdleTimeout:
		c.Retire()
	case pinging || len(c.streams) == 0:
	case c.unanswered() > requestSilence && (c.pings < maxPings || polite),
		// One PING is kept back for a request.
		now.Sub(c.heard) > streamSilence && (c.pings < maxPings-1 || polite):
		c.pings++
		w.pinged = now
		_ = c.framer.WritePing(false, [8]byte{})
	}
	c.sendWaiting() // a stream that is now alone may use the reserve
	c.offer()
}
