package demo

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

const (
	requestTimeout = 3 * time.Second
	// A client pauses after each request. It sends between minRequests and twice that many on each connection,
	// so a connection lasts one or two seconds.
	pause       = 50 * time.Millisecond
	minRequests = 20
)

// clients sends requests, and counts those that fail.
type clients struct {
	dial    dialFunc
	address string

	mu           sync.Mutex
	total        requestCounts
	firstFailure error
}

type requestCounts struct {
	sent, failed int
}

func (t requestCounts) String() string {
	return fmt.Sprintf("%d requests sent, %d failed", t.sent, t.failed)
}

// run acts as one client until ctx ends. It never abandons a request.
func (c *clients) run(ctx context.Context) {
	for sleep.For(ctx, rand.N(pause)) == nil {
		c.runConnection(ctx, minRequests+rand.N(minRequests))
	}
}

func (c *clients) runConnection(ctx context.Context, requests int) {
	conn, err := c.connect(ctx)
	if err != nil {
		c.record(err)
		return
	}
	defer conn.Close()

	for range requests {
		reply, err := conn.get(request{path: "/"})
		err = cmp.Or(err, reply.expect(http.StatusOK))
		c.record(err)
		if err != nil || sleep.For(ctx, pause) != nil {
			return
		}
	}
}

// connect opens a connection to lbd. It ignores the end of ctx, so that an interrupt does not count as a
// failure.
func (c *clients) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	conn, err := c.dial(ctx, "tcp", c.address)
	if err != nil {
		return nil, err
	}
	return &connection{Conn: conn, reader: bufio.NewReader(conn)}, nil
}

func (c *clients) record(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total.sent++
	if err != nil {
		c.total.failed++
		c.firstFailure = cmp.Or(c.firstFailure, err)
	}
}

func (c *clients) counts() requestCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

// err returns an error that describes the first failed request, or nil if none has failed.
func (c *clients) err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.firstFailure == nil {
		return nil
	}
	return fmt.Errorf("no request should fail, but the first did with: %w", c.firstFailure)
}
