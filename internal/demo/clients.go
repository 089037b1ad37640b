package demo

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	requestTimeout = 3 * time.Second
	// A client pauses after each request, and makes from minRequests to twice
	// as many on a connection, which so lasts one or two seconds.
	pause       = 50 * time.Millisecond
	minRequests = 20
)

// clients sends requests and keeps the score. It does without [http.Client],
// which would hide a lost request by sending it again.
type clients struct {
	dial    dialFunc
	address string

	mu           sync.Mutex
	score        tally
	firstFailure error
}

type tally struct {
	sent, failed int
}

func (t tally) String() string { return fmt.Sprintf("%d requests sent, %d failed", t.sent, t.failed) }

// run is one client. The end of ctx stops it between two requests.
func (c *clients) run(ctx context.Context) {
	for sleep(ctx, rand.N(pause)) == nil {
		c.converse(ctx, minRequests+rand.N(minRequests))
	}
}

func (c *clients) converse(ctx context.Context, requests int) {
	dialCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	conn, err := c.dial(dialCtx, "tcp", c.address)
	if err != nil {
		c.record(err)
		return
	}
	defer conn.Close()

	reader := bufio.NewReader(conn)
	for range requests {
		err := get(conn, reader)
		c.record(err)
		if err != nil || sleep(ctx, pause) != nil {
			return
		}
	}
}

func get(conn net.Conn, reader *bufio.Reader) error {
	if err := conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: demo\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer was %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (c *clients) record(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.score.sent++
	if err != nil {
		c.score.failed++
		c.firstFailure = cmp.Or(c.firstFailure, err)
	}
}

func (c *clients) tally() tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.score
}

// err is nil if no request has failed.
func (c *clients) err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.firstFailure == nil {
		return nil
	}
	return fmt.Errorf("no request should fail, but the first did with: %w", c.firstFailure)
}
