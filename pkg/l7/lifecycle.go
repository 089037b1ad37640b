package l7

import (
	"math"
	"math/rand/v2"
	"os"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// GoAwayReason says why a client was asked to reconnect, or a watch was ended.
type GoAwayReason string

// The reasons.
const (
	// GoAwayChance and GoAwayMaxAge are the settings of [GoAway].
	GoAwayChance GoAwayReason = "chance"
	GoAwayMaxAge GoAwayReason = "maxAge"
	// GoAwayRebalance means that its backend had more than its share.
	GoAwayRebalance GoAwayReason = "rebalance"
	// GoAwayDrain means that its backend, under [PerConnection], takes no new work.
	GoAwayDrain GoAwayReason = "drain"
	// GoAwayShutdown means that the Proxy or the service is ending.
	GoAwayShutdown GoAwayReason = "shutdown"
)

var (
	goAwayReasons    = []GoAwayReason{GoAwayChance, GoAwayMaxAge, GoAwayRebalance, GoAwayDrain, GoAwayShutdown}
	watchMoveReasons = []GoAwayReason{GoAwayRebalance, GoAwayDrain, GoAwayShutdown}
)

const (
	// ageJitter keeps clients that came together from leaving together.
	ageJitter = 0.1
	// firstRequestGrace is how long a dismissed client may still take to begin.
	firstRequestGrace = 5 * time.Second
	never             = time.Duration(math.MaxInt64)
)

// lifecycle holds what decides when a client is asked to reconnect, or is closed.
type lifecycle struct {
	opened, idleSince time.Time
	// ageFactor is this client's factor on the service's MaxAge.
	ageFactor float64
	timer     *loop.Timer
	// goAwaySent means that it has been asked to reconnect. dismissed means that it is closed once it is idle.
	goAwaySent, dismissed bool
	// begun means that it has sent a request. awaited is set while a GOAWAY waits for that.
	begun   bool
	awaited *loop.Timer
}

func (c *client) beginLifecycle() {
	now := c.worker.Now()
	c.lifecycle = lifecycle{opened: now, idleSince: now, ageFactor: 1 + ageJitter*(2*rand.Float64()-1)}
	c.checkTimeouts()
}

// setCodec gives the client its codec, which has not yet heard what was decided.
func (c *client) setCodec(codec stream.Downstream) {
	c.codec = codec
	if c.lifecycle.dismissed {
		c.lifecycle.timer.Stop()
	}
	c.notifyCodec()
}

// notifyCodec passes on to the codec what has been decided.
func (c *client) notifyCodec() {
	switch {
	case c.codec == nil || c.lifecycle.awaited != nil:
	case c.lifecycle.dismissed:
		c.codec.Dismiss()
	case c.lifecycle.goAwaySent:
		c.codec.GoAway()
	}
}

// awaitFirstRequest delays the GOAWAY for a client that has sent no request yet. Clients send a request
// again if a used connection closes under it, but take that for a failure on a new one.
func (c *client) awaitFirstRequest() {
	if l := &c.lifecycle; !l.begun && !l.goAwaySent {
		l.awaited = c.worker.After(firstRequestGrace, c.stopAwaiting)
	}
}

func (c *client) stopAwaiting() {
	if l := &c.lifecycle; l.awaited != nil {
		l.awaited.Stop()
		l.awaited = nil
		c.notifyCodec()
	}
}

func (c *client) drawGoAway() {
	if chance := c.service.GoAway.Chance; chance > 0 && rand.Float64() < chance {
		c.goAway(GoAwayChance)
	}
}

// checkTimeouts acts on the greeting timeout, the maximum age and the idle timeout, and sets the timer for the next of them.
func (c *client) checkTimeouts() {
	l, now, next := &c.lifecycle, c.worker.Now(), never
	if l.dismissed {
		return
	}
	if c.codec == nil {
		next = stream.GreetingTimeout - now.Sub(l.opened)
		if next <= 0 {
			c.worker.log.greetingFailed(c, os.ErrDeadlineExceeded)
			c.close()
			return
		}
	}
	if maxAge := c.service.GoAway.MaxAge; maxAge > 0 && !l.goAwaySent {
		age := time.Duration(float64(now.Sub(l.opened)) / l.ageFactor)
		if age >= maxAge {
			c.goAway(GoAwayMaxAge)
		} else {
			next = min(next, time.Duration(float64(min(maxAge-age, never/2))*l.ageFactor))
		}
	}
	if left := c.service.IdleTimeout; left > 0 {
		if c.open == 0 {
			left -= now.Sub(l.idleSince)
		}
		if left <= 0 {
			c.closeWhenIdle()
			return
		}
		next = min(next, left)
	}
	l.timer.Stop()
	if next != never {
		l.timer = c.worker.After(next, c.checkTimeouts)
	}
}

// goAway asks the client to reconnect, unless it has been asked.
func (c *client) goAway(reason GoAwayReason) {
	if c.lifecycle.goAwaySent {
		return
	}
	c.markGoAwaySent()
	c.worker.counts.goAways[goAwayKey{c.service.Name, reason}]++
	c.notifyCodec()
}

func (c *client) markGoAwaySent() {
	if c.staysPinned() {
		for _, pinned := range c.pins {
			pinned.load[pinnedClients].Add(-1)
		}
	}
	c.lifecycle.goAwaySent = true
}

func (c *client) owner() *worker { return c.worker }

func (c *client) move(reason GoAwayReason) {
	if c.staysPinned() {
		c.goAway(reason)
	}
}

// dismiss is goAway for a connection that must close even if it stays silent.
func (c *client) dismiss(reason GoAwayReason) {
	c.goAway(reason)
	c.closeWhenIdle()
}

func (c *client) closeWhenIdle() {
	l := &c.lifecycle
	if l.dismissed {
		return
	}
	c.markGoAwaySent()
	l.dismissed = true
	l.timer.Stop()
	if c.codec == nil {
		l.timer = c.worker.After(firstRequestGrace, c.close)
	}
	c.notifyCodec()
}
