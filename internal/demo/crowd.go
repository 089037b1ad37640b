package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/lbd/lbd/internal/sleep"
)

// crowd is a set of connections that stay open for a whole act.
type crowd []*connection

// gather returns what it has opened even on failure.
func (c *clients) gather(ctx context.Context) (crowd, error) {
	var all crowd
	for range clientCount {
		conn, err := c.connect(ctx)
		if err != nil {
			return all, fmt.Errorf("connect to lbd: %w", err)
		}
		all = append(all, conn)
	}
	return all, nil
}

func (c crowd) close() {
	for _, conn := range c {
		conn.Close()
	}
}

// ask sends a request minRequests times on each connection, and passes the
// outcomes to hear, one at a time. A connection that fails is used no more.
func (c crowd) ask(ctx context.Context, r request, hear func(reply, error)) error {
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	for _, conn := range c {
		asking.Go(func() {
			for range minRequests {
				if sleep.For(ctx, rand.N(2*pause)) != nil {
					return
				}
				reply, err := conn.get(r)
				mu.Lock()
				hear(reply, err)
				mu.Unlock()
				if err != nil {
					return
				}
			}
		})
	}
	asking.Wait()
	return context.Cause(ctx)
}
