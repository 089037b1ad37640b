package test

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// answers counts responses.
type answers map[answer]int

func (a answers) total() (n int) {
	for _, count := range a {
		n += count
	}
	return n
}

// underLoad runs action while POSTs flow on connections of both protocols. It
// fails if any request does, or if a connection ends.
func (r *rig) underLoad(action func()) answers {
	r.t.Helper()
	var (
		mu      sync.Mutex
		got     = answers{}
		workers errgroup.Group
	)
	ctx, stop := context.WithCancel(r.t.Context())
	defer stop()
	for i := range 8 {
		conn, streams := r.connect(caller{http1: i%2 == 0}), 4
		if conn.http1 {
			streams = 1
		}
		for range streams {
			workers.Go(func() error {
				for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
					a, err := conn.post()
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
	check(r.t, workers.Wait())
	return got
}
