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
	// lastGreeting is how long a dismissed client may still take to begin.
	lastGreeting = 5 * time.Second
	never        = time.Duration(math.MaxInt64)
)

// life holds what decides when a client is to go.
type life struct {
	born, idleSince time.Time
	// stretch is this client's factor on the service's MaxAge.
	stretch float64
	timer   *loop.Timer
	// told means that it has been asked to go, and dismissed that it must.
	told, dismissed bool
	// begun means that it has sent a request. While awaited is set, its codec is told nothing.
	begun   bool
	awaited *loop.Timer
}

func (c *client) beginLife() {
	now := c.worker.Now()
	c.life = life{born: now, idleSince: now, stretch: 1 + ageJitter*(2*rand.Float64()-1)}
	c.review()
}

// speak gives the client its codec, which has not yet heard what was decided.
func (c *client) speak(codec stream.Downstream) {
	if c.codec = codec; c.life.dismissed {
		c.life.timer.Stop()
	}
	c.tell()
}

// tell passes on to the codec what has been decided.
func (c *client) tell() {
	switch {
	case c.codec == nil || c.life.awaited != nil:
	case c.life.dismissed:
		c.codec.Dismiss()
	case c.life.told:
		c.codec.GoAway()
	}
}

// awaitFirstRequest holds back the news of a shutdown. Clients send a request again
// if a used connection closes under it, but take that for a failure on a new one.
func (c *client) awaitFirstRequest() {
	if l := &c.life; !l.begun && !l.told {
		l.awaited = c.worker.After(lastGreeting, c.stopAwaiting)
	}
}

func (c *client) stopAwaiting() {
	if l := &c.life; l.awaited != nil {
		l.awaited.Stop()
		l.awaited = nil
		c.tell()
	}
}

func (c *client) drawGoAway() {
	if chance := c.service.GoAway.Chance; chance > 0 && rand.Float64() < chance {
		c.goAway(GoAwayChance)
	}
}

// review acts on the client's greeting, age and idleness, and sets the timer for the next look.
func (c *client) review() {
	l, now, next := &c.life, c.worker.Now(), never
	if l.dismissed {
		return
	}
	if c.codec == nil {
		if next = stream.GreetingTimeout - now.Sub(l.born); next <= 0 {
			c.worker.journal.greetingFailed(c, os.ErrDeadlineExceeded)
			c.close()
			return
		}
	}
	if maxAge := c.service.GoAway.MaxAge; maxAge > 0 && !l.told {
		age := time.Duration(float64(now.Sub(l.born)) / l.stretch)
		if age >= maxAge {
			c.goAway(GoAwayMaxAge)
		} else {
			next = min(next, time.Duration(float64(min(maxAge-age, never/2))*l.stretch))
		}
	}
	if left := c.service.IdleTimeout; left > 0 {
		if c.open == 0 {
			left -= now.Sub(l.idleSince)
		}
		if left <= 0 {
			c.showOut()
			return
		}
		next = min(next, left)
	}
	if l.timer.Stop(); next != never {
		l.timer = c.worker.After(next, c.review)
	}
}

// goAway asks the client to reconnect, unless it has been asked.
func (c *client) goAway(reason GoAwayReason) {
	if c.life.told {
		return
	}
	c.markTold()
	c.worker.counts.goAways[goAwayKey{c.service.Name, reason}]++
	c.tell()
}

func (c *client) markTold() {
	if c.staysPinned() {
		for _, pinned := range c.pins {
			pinned.load[pinnedClients].Add(-1)
		}
	}
	c.life.told = true
}

func (c *client) home() *worker { return c.worker }

func (c *client) move(reason GoAwayReason) {
	if c.staysPinned() {
		c.goAway(reason)
	}
}

// dismiss is goAway for a connection that must close even if it stays silent.
func (c *client) dismiss(reason GoAwayReason) {
	c.goAway(reason)
	c.showOut()
}

func (c *client) showOut() {
	l := &c.life
	if l.dismissed {
		return
	}
	c.markTold()
	l.dismissed = true
	if l.timer.Stop(); c.codec == nil {
		l.timer = c.worker.After(lastGreeting, c.close)
	}
	c.tell()
}
