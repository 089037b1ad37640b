// Package demo shows lbd at work: it restarts a set of backends one by one
// behind a real `lbd run`, while clients count the requests that fail.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/lab"
)

const (
	backendCount = 3
	clientCount  = 60

	// settle is long enough for every client to reconnect, and so for the
	// shares to even out.
	settle = 2500 * time.Millisecond
)

// Run plays the demo on out, with the lbd program at the given path. It fails
// if any request did. It leaves nothing behind, even when ctx ends it early.
func Run(ctx context.Context, program string, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "lbd-demo-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a directory that you can write", err)
	}
	l := lab.New()
	defer func() { err = errors.Join(err, l.Close(), os.RemoveAll(dir)) }()

	network, err := newNetwork(l)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, network.description)

	for _, b := range network.backends {
		if err := b.start(); err != nil {
			return err
		}
		defer b.kill()
	}
	balancer, err := startBalancer(program, dir, network)
	if err != nil {
		return err
	}
	if err := balancer.awaitReady(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d clients send requests to %s, and never retry one, while %d backends restart in turn.\n\n",
		clientCount, network.vip, backendCount)
	return play(ctx, network, balancer, newScreen(out))
}

// play runs the clients and the screen for as long as the roll takes.
func play(ctx context.Context, network *network, balancer *balancer, screen *screen) error {
	ctx, stop := context.WithCancel(ctx)
	clients := &clients{dial: network.dial, address: network.vip}
	var background sync.WaitGroup
	for range clientCount {
		background.Go(func() { clients.run(ctx) })
	}
	background.Go(func() { screen.follow(ctx, balancer, clients) })

	err := roll(ctx, network.backends, balancer, screen)
	stop()
	background.Wait()

	screen.conclude(clients.tally())
	return errors.Join(err, clients.err())
}

func roll(ctx context.Context, backends []*backend, balancer *balancer, screen *screen) error {
	for _, b := range backends {
		if err := sleep(ctx, settle); err != nil {
			return err
		}
		screen.announce(b.name + " is restarting")
		if err := b.restart(ctx); err != nil {
			return err
		}
		if err := balancer.awaitReady(ctx); err != nil {
			return err
		}
		screen.announce(b.name + " is back")
	}
	return sleep(ctx, settle)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
