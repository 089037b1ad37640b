package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

// connection is an HTTP/1.1 client connection. It does not use [http.Client], which would hide a lost
// request by sending it again.
type connection struct {
	net.Conn
	reader *bufio.Reader
}

type request struct {
	path string
	// header is one more header line, or empty.
	header string
}

type reply struct {
	status int
	body   string
}

func (c *connection) get(r request) (reply, error) {
	if err := c.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return reply{}, err
	}
	head := "GET " + r.path + " HTTP/1.1\r\nHost: demo\r\n"
	if r.header != "" {
		head += r.header + "\r\n"
	}
	if _, err := io.WriteString(c, head+"\r\n"); err != nil {
		return reply{}, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, string(body)}, err
}

func (r reply) expect(statuses ...int) error {
	if !slices.Contains(statuses, r.status) {
		return fmt.Errorf("the answer was %d %s", r.status, http.StatusText(r.status))
	}
	return nil
}

// connectionSet is a set of connections that stay open for a whole scenario.
type connectionSet []*connection

// connectAll opens one connection for each client. On an error it still returns those that it has opened.
func (c *clients) connectAll(ctx context.Context) (connectionSet, error) {
	var all connectionSet
	for range clientCount {
		conn, err := c.connect(ctx)
		if err != nil {
			return all, fmt.Errorf("connect to lbd: %w", err)
		}
		all = append(all, conn)
	}
	return all, nil
}

func (c connectionSet) close() {
	for _, conn := range c {
		conn.Close()
	}
}

// send sends a request minRequests times on each connection, and passes the results to handle, one at a
// time. It stops using a connection after an error.
func (c connectionSet) send(ctx context.Context, r request, handle func(reply, error)) error {
	var (
		mu      sync.Mutex
		senders sync.WaitGroup
	)
	for _, conn := range c {
		senders.Go(func() {
			for range minRequests {
				if sleep.For(ctx, rand.N(2*pause)) != nil {
					return
				}
				reply, err := conn.get(r)
				mu.Lock()
				handle(reply, err)
				mu.Unlock()
				if err != nil {
					return
				}
			}
		})
	}
	senders.Wait()
	return context.Cause(ctx)
}
