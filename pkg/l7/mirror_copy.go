package l7

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/remote"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// A copy, in this file, is the duplicate of a request that a [Mirror] filter sends. Copies have limits of their own. If
// their memory counted in the client's account, a slow mirror could get the client's connection closed for using too much.
const (
	maxCopies          = 1024
	maxCopiesPerMirror = 256
	maxCopyMemory      = 32 << 20
	maxCopiedBody      = 4 << 20
	// copyTimeout runs from the end of the request's body to the end of the copy's response.
	copyTimeout = 30 * time.Second
)

var (
	errTooManyCopies = errors.New("too many copies are under way")
	errCopyTooLarge  = errors.New("the body is too large to be copied")
)

// mirrorState is what the copies of all workers share.
type mirrorState struct {
	copies, bytes atomic.Int64
	warnings      *rate.Limiter
	// seed is for [mirror.mark].
	seed maphash.Seed
}

// mirrorCopy is the copy of one request. It collects the request's body, and is then sent. It acts as the
// client's stream for its own exchange, and discards the response.
type mirrorCopy struct {
	mirror *mirror
	// client stands in for a client when the copy passes through the proxy's routes. It has no connection and no memory
	// account, and it has the address of the original request's client.
	client *client
	// source is the destination of the original request.
	source destination
	head   *stream.Head
	body   []byte
	// charged is the copy's part of mirrorState.bytes.
	charged int
	timer   *loop.Timer
	// cancel is nil until the copy has been sent.
	cancel func()
	ended  bool
}

// startCopy sends a copy with the given head, or has the exchange collect its body first.
func (m *mirror) startCopy(x *exchange, head *stream.Head) error {
	w := x.client.worker
	hasBody := !m.OmitBody && !x.body.absent && x.head.Upgrade == ""
	if hasBody && x.head.Length > maxCopiedBody {
		return errCopyTooLarge
	}
	c := &mirrorCopy{mirror: m, source: x.destination, head: head, client: x.newInternalClient(x.client.service, x.scheme())}
	c.client.account, w.copies[c] = nil, struct{}{}
	all, own := w.mirrors.copies.Add(1), m.open.Add(1)
	switch {
	case all > maxCopies || own > maxCopiesPerMirror || !c.charge(headCost+x.head.Memory):
		c.end(errTooManyCopies)
	case !hasBody:
		c.collect(nil, true)
	default:
		if c.collect(x.body.buffered, x.body.ended); !x.body.ended {
			state := x.filterState()
			state.copies = append(state.copies, c)
		}
	}
	return nil
}

// copyBody passes a part of the request's body to the copies that wait for it.
func (s *filterState) copyBody(p []byte, last bool) {
	for _, c := range s.copies {
		c.collect(p, last)
	}
	if last {
		s.copies = nil
	}
}

// charge adds bytes to the copy's memory, and reports whether all copies together are still within maxCopyMemory.
func (c *mirrorCopy) charge(bytes int) bool {
	c.charged += bytes
	return c.client.worker.mirrors.bytes.Add(int64(bytes)) <= maxCopyMemory
}

func (c *mirrorCopy) collect(p []byte, last bool) {
	if c.ended {
		return
	}
	if len(c.body)+len(p) > maxCopiedBody {
		c.end(errCopyTooLarge)
		return
	}
	before := cap(c.body)
	if c.body = append(c.body, p...); !c.charge(cap(c.body) - before) {
		c.end(errTooManyCopies)
	} else if last {
		c.client.worker.Later(c.send) // Let the original request be sent first.
	}
}

func (c *mirrorCopy) send() {
	if c.ended {
		return
	}
	if len(c.body) > 0 {
		c.head.Length = int64(len(c.body))
		c.head.Fields = append(c.head.Fields, stream.Field{Name: "content-length", Spelling: "Content-Length", Value: strconv.Itoa(len(c.body))})
	}
	c.timer = c.client.worker.After(copyTimeout, func() { c.end(errAttemptTimeout) })
	if own, pool := c.client.service, c.mirror.Pool; pool != "" {
		c.sendToService(own.onlyTo(mirrorDestination(own.Name, c.mirror.routeName, pool), Retry{}))
	} else {
		c.sendToHost()
	}
}

func (c *mirrorCopy) sendToService(s *service) {
	c.client.service = s
	up := c.client.Begin(c)
	c.cancel = func() { c.client.endInternal(up, nil) }
	if up.Headers(c.head, len(c.body) == 0); len(c.body) > 0 {
		up.Data(c.body, true)
	}
}

func (c *mirrorCopy) sendToHost() {
	m, w, body := c.mirror, c.client.worker, c.body
	p, server := w.plan, w.auth.servers.Get(remote.Origin{Scheme: m.url.scheme, Host: m.url.host, Port: m.url.port, TLS: m.TLS})
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel = cancel
	w.Go(func() {
		s, allowed, err := p.resolve(ctx, server, m.Untrusted, c.source)
		if len(allowed) > 0 {
			_, err = server.Send(ctx, allowed, c.head, body)
		}
		w.Do(func() {
			if cancel(); s == nil || c.ended {
				c.end(err)
				return
			}
			c.client.origin.scheme = m.url.scheme
			c.sendToService(s)
		})
	})
}

// end stops the copy and gives back what it holds. It logs err, unless that is nil.
func (c *mirrorCopy) end(err error) {
	if c.ended {
		return
	}
	w := c.client.worker
	c.ended, c.body = true, nil
	c.timer.Stop()
	if c.cancel != nil {
		c.cancel()
	}
	delete(w.copies, c)
	c.mirror.open.Add(-1)
	w.mirrors.copies.Add(-1)
	w.mirrors.bytes.Add(-int64(c.charged))
	if err != nil {
		w.mirrorFailed(c.source, err)
	}
}

func (w *worker) mirrorFailed(source destination, err error) {
	if names := source.Value(); w.mirrors.warnings.Allow() {
		w.log.add(slog.LevelWarn, "a request was not mirrored", slog.String("service", names.service), slog.String("route", names.route), slog.Any("error", err))
	}
}

// Headers implements [stream.Peer].
func (c *mirrorCopy) Headers(_ *stream.Head, end bool) { c.Data(nil, end) }

// Data implements [stream.Peer].
func (c *mirrorCopy) Data(p []byte, end bool) int {
	if end {
		c.end(nil)
	}
	return len(p)
}

// Trailers implements [stream.Peer].
func (c *mirrorCopy) Trailers(stream.Fields) { c.end(nil) }

// Reset implements [stream.Peer].
func (c *mirrorCopy) Reset(failure stream.Failure) { c.end(failure.Err) }

// Credit implements [stream.Peer].
func (*mirrorCopy) Credit(int) {}
