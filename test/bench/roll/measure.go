package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/pki"
)

// The conditions, which are the same for every balancer.
const (
	clients = 90
	rate    = 225

	// notice is time enough for a balancer's probes to find a server ready.
	notice = 3 * time.Second
	warmUp = 5 * time.Second
	// deadFor is how long a killed server stays away.
	deadFor = 10 * time.Second
	// frozenFor outlasts the 45 s in which client-go gives up on a connection.
	frozenFor = 50 * time.Second

	// skewWindow is the time over which requests count for the skew afterwards,
	// and plotWindow that for a point of the plot.
	skewWindow = 10 * time.Second
	plotWindow = 2 * time.Second
	plotStep   = time.Second / 2
)

// result is a measured row.
type result struct {
	row
	report fleet.Report
	// requests and watches are the load afterwards.
	requests, watches fleet.Load
	// samples begin before the event. stops holds when each server was signalled.
	samples []sample
	stops   []time.Duration
}

type sample struct {
	at                time.Duration
	requests, watches fleet.Load
}

// measure keeps the logs of a row that fails.
func (p plan) measure(ctx context.Context, r row) (_ result, err error) {
	s := &site{lab: lab.New()}
	if s.dir, err = os.MkdirTemp("", "bench-roll"); err != nil {
		return result{}, err
	}
	defer func() {
		if err = errors.Join(err, s.close()); err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w\nthe logs are in %s", err, s.dir)
		} else {
			os.RemoveAll(s.dir)
		}
	}()

	flags := controlplane.GracefulFlags()
	if r.event == goAwayRoll {
		flags = append(flags, fmt.Sprint("--goaway-chance=", p.goAwayChance))
	}
	if err := s.build(ctx, flags); err != nil {
		return result{}, err
	}
	program, err := p.program(r.balancer)
	if err != nil {
		return result{}, err
	}
	process, err := s.startBalancer(r.balancer, program)
	if err != nil {
		return result{}, err
	}
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(errors.Join(errors.New("the balancer has ended"), process.Wait())) }()
	if err := s.awaitBalancer(running); err != nil {
		return result{}, err
	}
	return s.observe(running, r, p.settle)
}

func (s *site) awaitBalancer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		conn, err := s.client.Dial(ctx, "tcp", address)
		if err == nil {
			conn.Close()
			return sleep.For(ctx, notice)
		}
		if late := sleep.For(ctx, 100*time.Millisecond); late != nil {
			return errors.Join(late, err)
		}
	}
}

func (s *site) observe(ctx context.Context, r row, settle time.Duration) (result, error) {
	certificate, err := s.plane.CA.IssueClient(pki.Subject{Name: "controller", Groups: []string{"system:masters"}})
	if err != nil {
		return result{}, err
	}
	f, err := fleet.Start(ctx, fleet.Options{
		Host:    s.client,
		Config:  s.plane.Config(s.client, address, controlplane.Credentials{Certificate: certificate}),
		Clients: clients,
		Quiet:   clients / 3,
		Rate:    rate,
	})
	if err != nil {
		return result{}, err
	}
	defer f.Close()

	began := time.Now().Add(plotWindow)
	if err := sleep.For(ctx, plotWindow+warmUp); err != nil {
		return result{}, err
	}
	stops, err := s.causeEvent(ctx, r.event)
	if err != nil {
		return result{}, err
	}
	if err := sleep.For(ctx, settle); err != nil {
		return result{}, err
	}
	end := time.Now()
	report, err := f.Finish(ctx)
	if err := errors.Join(err, s.meter.Update()); err != nil {
		return result{}, err
	}

	out := result{row: r, report: report, requests: s.meter.Requests(end.Add(-skewWindow), end), watches: s.meter.Watches(end)}
	for at := began; at.Before(end); at = at.Add(plotStep) {
		out.samples = append(out.samples, sample{at.Sub(began), s.meter.Requests(at.Add(-plotWindow), at), s.meter.Watches(at)})
	}
	for _, at := range stops {
		out.stops = append(out.stops, at.Sub(began))
	}
	return out, nil
}

// causeEvent returns when the last server's own /readyz passes again. It never
// asks the balancer, and says when it signalled each server.
func (s *site) causeEvent(ctx context.Context, e event) (stops []time.Time, err error) {
	first := s.plane.Servers[0]
	stops = []time.Time{time.Now()}
	switch e {
	case sigkill:
		first.Kill()
		return stops, s.restartServer(ctx, 0, deadFor)
	case sigstop:
		if err := errors.Join(first.Freeze(), sleep.For(ctx, frozenFor), first.Thaw()); err != nil {
			return nil, err
		}
		return stops, s.awaitReady(ctx, 0)
	default:
		return s.roll(ctx)
	}
}

func (s *site) roll(ctx context.Context) (stops []time.Time, err error) {
	for i, server := range s.plane.Servers {
		if i > 0 {
			if err := sleep.For(ctx, notice); err != nil {
				return nil, err
			}
		}
		stops = append(stops, time.Now())
		if err := server.Stop(patience); err != nil {
			return nil, err
		}
		if err := s.restartServer(ctx, i, 0); err != nil {
			return nil, err
		}
	}
	return stops, nil
}

// restartServer starts a server whose process has just ended.
func (s *site) restartServer(ctx context.Context, server int, after time.Duration) error {
	if err := errors.Join(s.meter.Gone(server), sleep.For(ctx, after)); err != nil {
		return err
	}
	if err := s.plane.Servers[server].Start(); err != nil {
		return err
	}
	return s.awaitReady(ctx, server)
}
