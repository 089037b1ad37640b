// Package demo runs a real `lbd run` through three scenarios: a rolling restart, a canary release and a
// retry storm. Its clients count the requests that fail.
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

// Run runs the demo with the lbd program at the given path, and writes to out. It returns an error if any
// request failed. It leaves nothing behind, even when ctx ends it early.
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
	s := &runner{out: out, network: network, balancer: balancer, clients: &clients{dial: network.dial, address: network.vip}}
	return s.runAll(ctx)
}

// runner holds what the scenarios share.
type runner struct {
	out      io.Writer
	network  *network
	balancer *balancer
	clients  *clients
}

// runAll runs the scenarios until one fails, and then prints the request counts.
func (s *runner) runAll(ctx context.Context) (err error) {
	for _, scenario := range []func(context.Context) error{s.roll, s.canary, s.storm} {
		if err = errors.Join(scenario(ctx), s.clients.err()); err != nil {
			break
		}
	}
	fmt.Fprintf(s.out, "\nIn all, apart from the storm: %s\n", s.clients.counts())
	return err
}
