package demo

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/sleep"
)

// settleTime is long enough for every client to reconnect, so that the backends' shares even out.
const settleTime = 2500 * time.Millisecond

// roll restarts the backends in turn, under load.
func (s *runner) roll(ctx context.Context) error {
	fmt.Fprintf(s.out, "\n1. A rolling restart\n%d clients send requests to %s, and never retry one, while %d backends restart in turn.\n\n",
		clientCount, s.network.vip, backendCount)
	screen := newScreen(s.out)
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	for range clientCount {
		background.Go(func() { s.clients.run(ctx) })
	}
	background.Go(func() { screen.follow(ctx, s.balancer, s.clients) })

	err := s.restartInTurn(ctx, screen)
	stop()
	background.Wait()
	screen.conclude(s.clients.counts())
	return err
}

func (s *runner) restartInTurn(ctx context.Context, screen *screen) error {
	for _, b := range s.network.backends {
		if err := sleep.For(ctx, settleTime); err != nil {
			return err
		}
		screen.announce(b.name + " is restarting")
		if err := b.restart(ctx); err != nil {
			return err
		}
		if err := s.balancer.awaitReady(ctx); err != nil {
			return err
		}
		screen.announce(b.name + " is back")
	}
	return sleep.For(ctx, settleTime)
}
