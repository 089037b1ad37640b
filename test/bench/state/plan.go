package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/test/internal/gauge"
)

const (
	// leastTimeout keeps a short -interval from failing probes on a busy machine.
	leastTimeout = 10 * time.Second
	// patience bounds one change, beyond the wait for a probe.
	patience = 20 * time.Second
)

// plan is what the flags ask for.
type plan struct {
	lbd, haproxy      string
	services, changes int
	interval, idle    time.Duration
}

// event is the moment at which a backend's state changed.
type event struct {
	backend
	at time.Time
}

// change is one way to take a backend out.
type change struct {
	name string
	// begin takes another backend out in each round, and leaves to rest what must not be waited for.
	begin func(s *site, ctx context.Context, round int, rest *errgroup.Group) (event, error)
}

var changes = []change{
	{"A probe's failing answer", (*site).failProbe},
	{"A drain request on the admin socket", (*site).requestDrain},
	{"The start of the command `lbd drain`", (*site).runDrain},
}

func (s *site) failProbe(ctx context.Context, _ int, _ *errgroup.Group) (event, error) {
	select {
	case e := <-s.probeServer.failNext():
		return e, nil
	case <-ctx.Done():
		return event{}, fmt.Errorf("no probe came: %w", ctx.Err())
	}
}

func (s *site) requestDrain(ctx context.Context, round int, rest *errgroup.Group) (event, error) {
	e := event{backend{round * s.services / s.changes, 0}, time.Now()}
	rest.Go(func() error {
		return s.daemon.Admin.Drain(ctx, admin.DrainRequest{Pool: e.pool(), Backend: e.address().String()})
	})
	return e, nil
}

func (s *site) runDrain(ctx context.Context, round int, rest *errgroup.Group) (event, error) {
	e := event{backend{round * s.services / s.changes, 1}, time.Now()}
	rest.Go(func() error {
		cmd := exec.CommandContext(ctx, s.lbd, "drain", "-c", s.daemon.Config, e.pool()+"/"+e.address().String())
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("lbd drain: %w: %s", err, output)
		}
		return nil
	})
	return e, nil
}

func (p plan) run(ctx context.Context) (*report, error) {
	dir, err := os.MkdirTemp("", "bench-state")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	l := lab.New()
	defer l.Close()
	s := &site{plan: p}
	defer s.close()
	if err := s.build(l); err != nil {
		return nil, err
	}
	r := &report{plan: p, delays: map[string][]time.Duration{}}
	if p.haproxy != "" {
		if r.haproxyCost, err = s.measureHAProxy(ctx, dir); err != nil {
			return nil, err
		}
	}
	if err := s.startLBD(ctx, dir); err != nil {
		return nil, err
	}
	r.start = s.daemon.TookToStart
	log.Printf("lbd is ready after %v, as process %d", r.start.Round(time.Millisecond), s.daemon.Pid)
	if err := s.measure(ctx, r); err != nil {
		return nil, s.daemon.WithLog(err)
	}
	return r, nil
}

func (s *site) measure(ctx context.Context, r *report) (err error) {
	all := s.services * poolSize
	if err := s.checkReady(ctx, all); err != nil {
		return err
	}
	if r.lbdCost, err = s.watchIdle(s.daemon.Pid); err != nil {
		return err
	}
	for round := range s.changes {
		for _, c := range changes {
			// Or each change would come at the same point of lbd's own rounds.
			time.Sleep(rand.N(pool.Tick))
			delay, err := s.time(ctx, c, round)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			r.delays[c.name] = append(r.delays[c.name], delay)
		}
	}
	return s.checkReady(ctx, all-s.changes*len(changes))
}

// watchIdle measures a balancer that has no traffic.
func (s *site) watchIdle(pid int) (probeCost, error) {
	began, probes := time.Now(), s.probeServer.probes.Load()
	used, err := gauge.CPUDuring(pid, func() error {
		time.Sleep(s.idle)
		return nil
	})
	if err != nil {
		return probeCost{}, err
	}
	took := time.Since(began).Seconds()
	cost := probeCost{cores: used.Seconds() / took, rate: float64(s.probeServer.probes.Load()-probes) / took}
	cost.resident, err = gauge.Resident(pid)
	return cost, err
}

func (s *site) time(ctx context.Context, c change, round int) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, s.interval+patience)
	defer cancel()
	rest, ctx := errgroup.WithContext(ctx)
	e, err := c.begin(s, ctx, round, rest)
	if err != nil {
		return 0, err
	}
	held, err := s.tables.awaitAbsence(ctx, e.backend)
	if err != nil {
		return 0, err
	}
	return held.Sub(e.at), rest.Wait()
}

// checkReady fails unless exactly that many backends are ready, both in the tables and in lbd's status.
func (s *site) checkReady(ctx context.Context, want int) error {
	if named, err := s.tables.index(); err != nil {
		return err
	} else if named != want {
		return fmt.Errorf("the pinned tables name %d backends, not %d", named, want)
	}
	status, err := s.daemon.Admin.Status(ctx)
	if err != nil {
		return err
	}
	ready := 0
	for _, p := range status.Pools {
		for _, b := range p.Backends {
			if b.State == string(pool.Ready) {
				ready++
			}
		}
	}
	if ready != want {
		return fmt.Errorf("%d backends are ready, not %d", ready, want)
	}
	return nil
}
