package rig

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Answers counts responses.
type Answers map[Answer]int

// Total returns the number of responses.
func (a Answers) Total() (n int) {
	for _, count := range a {
		n += count
	}
	return n
}

// UnderLoad runs action while POSTs flow on connections of both protocols. It
// fails if any request does, or if a connection ends.
func (r *Rig) UnderLoad(action func()) Answers {
	r.T.Helper()
	var (
		mu      sync.Mutex
		got     = Answers{}
		workers errgroup.Group
	)
	ctx, stop := context.WithCancel(r.T.Context())
	defer stop()
	for i := range 8 {
		conn, streams := r.Connect(WebOptions{HTTP1: i%2 == 0}), 4
		if conn.HTTP1 {
			streams = 1
		}
		for range streams {
			workers.Go(func() error {
				for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
					a, err := conn.Post()
					if err != nil {
						return err
					}
					mu.Lock()
					got[a]++
					mu.Unlock()
				}
				return nil
			})
		}
	}
	action()
	stop()
	Check(r.T, workers.Wait())
	return got
}
