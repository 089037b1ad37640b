package l7

import (
	"net"
	"slices"

	"github.com/lbd/lbd/pkg/l7/internal/identity"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
	"github.com/lbd/lbd/pkg/l7/internal/upstream"
)

// Backends close a connection that carries many resets, and some close it for one large head. So a client gets
// connections of its own once it has cancelled over maxSharedCancels requests, or sent a head over maxSharedHead.
const maxSharedCancels, maxSharedHead = 20, 16 << 10

// client is a connection that [Proxy.Start] was given.
type client struct {
	worker  *worker
	service *service
	// remote and local are the connection's two ends.
	remote, local net.Addr
	origin        origin
	caller        identity.Caller
	account       *loop.Account
	// greeting is the connection until it is on the worker's loop, and socket from then on.
	greeting net.Conn
	socket   *socket.Conn
	// done is called when it has left.
	done func()
	// codec is nil until the client has shown which protocol it speaks.
	codec     stream.Downstream
	lifecycle lifecycle

	// open counts its requests. uses counts, for each backend, its attempts and pins there.
	open int
	uses []use
	// pins holds the backend that a sticky client is kept on, for each pool.
	pins map[string]*endpoint
	// private holds the backend connections that it has to itself. It is nil while it shares the worker's.
	private links
	cancels int
	// reused means that its latest request is not its first.
	reused bool
	// connectionAuth means that it has used an authentication scheme that signs in a connection.
	connectionAuth bool
}

func newClient(w *worker, s *service, conn net.Conn, done func()) *client {
	c := &client{worker: w, service: s, remote: conn.RemoteAddr(), local: conn.LocalAddr(), origin: originOf(conn, s), done: done, greeting: conn}
	c.account, w.clients[c] = w.NewAccount(c.shed), struct{}{}
	c.account.AddFixed(connectionCost)
	c.beginLifecycle()
	if w.stopping {
		c.awaitFirstRequest()
		c.dismiss(GoAwayShutdown)
	}
	return c
}

// Begin implements [stream.Handler].
func (c *client) Begin(down stream.Peer) stream.Peer {
	c.open++
	c.account.AddFixed(streamCost)
	c.reused, c.lifecycle.begun = c.lifecycle.begun, true
	c.stopAwaiting()
	c.drawGoAway()
	return &exchange{client: c, down: down, began: c.worker.Now()}
}

// Refused implements [stream.Handler].
func (c *client) Refused(status int, cause error) {
	if status != stream.NoResponse {
		c.worker.counts.add(c.service.unrouted, nil, status, 0)
	}
	c.worker.log.refused(c, cause)
}

// end is the counterpart of Begin.
func (c *client) end() {
	c.account.AddFixed(-streamCost)
	c.open--
	if c.open == 0 {
		c.lifecycle.idleSince = c.worker.Now()
	}
}

// isSticky reports whether all its requests to a pool go to the same backend.
func (c *client) isSticky() bool { return c.connectionAuth || c.service.Balance == PerConnection }

// choose returns the endpoint for a request's next attempt. The pool must take work.
func (c *client) choose(name string, p *pool, by loadKind, tried []*backend) *endpoint {
	if !c.isSticky() {
		return p.pick(by, tried)
	}
	pinned := c.pins[name]
	if pinned == nil {
		pinned = p.pick(pinnedClients, tried)
		if c.pins == nil {
			c.pins = map[string]*endpoint{}
		}
		c.pins[name] = pinned
		c.countPin(pinned, +1)
	}
	if slices.Contains(tried, pinned.backend) {
		return p.pick(by, tried)
	}
	return pinned
}

func (c *client) unpin(pool string) {
	c.countPin(c.pins[pool], -1)
	delete(c.pins, pool)
}

// countPin changes a backend's count of pinned clients. A client that has been sent a GOAWAY is left out,
// since the connection that replaces it will be counted.
func (c *client) countPin(pinned *endpoint, change int) {
	if !c.lifecycle.goAwaySent {
		pinned.load[pinnedClients].Add(int64(change))
	}
	c.countUse(pinned.backend, change)
}

// staysPinned reports whether its next request goes where its last one did.
func (c *client) staysPinned() bool { return len(c.pins) > 0 && !c.lifecycle.goAwaySent }

func (c *client) link(l linkKey) *upstream.Link {
	if c.connectionAuth || c.private != nil && l.multiplexed() {
		return c.private.get(l, c.worker.poller)
	}
	return c.worker.links.get(l, c.worker.poller)
}

// isolate gives the client backend connections of its own, so that no other client suffers if a
// backend closes one because of it.
func (c *client) isolate() {
	if c.private == nil {
		c.private = links{}
	}
}

// bind keeps the client on one backend, and on connections of its own in either protocol. NTLM
// takes several requests on one connection, which then serves anyone as that user.
func (c *client) bind() {
	c.connectionAuth = true
	c.isolate()
}

func (c *client) noteCancel() {
	c.cancels++
	if c.cancels > maxSharedCancels {
		c.isolate()
	}
}

// follow brings the client in line with a new plan.
func (c *client) follow(p *plan) {
	previous, next := c.service, p.services[c.service.Name]
	if next == nil || (next.TLS == nil) != (previous.TLS == nil) {
		c.dismiss(GoAwayShutdown)
	} else {
		c.service, c.origin.proxies = next, c.origin.trust(next)
		if next.requiresNewHandshake(previous) {
			c.dismiss(GoAwayShutdown)
		}
	}
	if c.service.GoAway.MaxAge != previous.GoAway.MaxAge || c.service.IdleTimeout != previous.IdleTimeout {
		c.checkTimeouts()
	}

	c.private.keepOnly(p.endpoints)
	for pool, pinned := range c.pins {
		switch endpoint := p.endpoints[pinned.backend]; {
		case !c.isSticky():
			c.unpin(pool)
		case endpoint == nil:
			c.unpin(pool)
			c.goAway(GoAwayDrain)
		default:
			c.pins[pool] = endpoint
		}
	}
}

// close resets the client's requests.
func (c *client) close() {
	switch {
	case c.codec != nil:
		c.codec.Close()
	case c.socket != nil:
		c.socket.Sever()
	default:
		_ = c.greeting.Close()
	}
}

// leave frees what the client holds, once its connection has closed and all its requests have ended.
func (c *client) leave() {
	c.lifecycle.timer.Stop()
	c.lifecycle.awaited.Stop()
	c.private.keepOnly(nil)
	for pool := range c.pins {
		c.unpin(pool)
	}
	c.account.Close()
	delete(c.worker.clients, c)
	c.done()
}
