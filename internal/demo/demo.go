// Package demo shows a real `lbd run` at work, in three acts: a rolling restart,
// a canary release and a retry storm. Its clients count the requests that fail.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/lbd/lbd/internal/lab"
)

const (
	backendCount = 3
	clientCount  = 60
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

	for _, b := range append(network.backends, network.canary) {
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
	s := &stage{out: out, network: network, balancer: balancer, clients: &clients{dial: network.dial, address: network.vip}}
	return s.play(ctx)
}

// stage is what the acts share.
type stage struct {
	out      io.Writer
	network  *network
	balancer *balancer
	clients  *clients
}

// play runs the acts until one goes wrong, and ends with the score.
func (s *stage) play(ctx context.Context) (err error) {
	for _, act := range []func(context.Context) error{s.roll, s.canary, s.storm} {
		if err = errors.Join(act(ctx), s.clients.err()); err != nil {
			break
		}
	}
	fmt.Fprintf(s.out, "\nIn all, apart from the storm: %s\n", s.clients.tally())
	return err
}
