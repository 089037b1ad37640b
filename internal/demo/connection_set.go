package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/lbd/lbd/internal/sleep"
)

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
