package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/gauge"
)

// load is the load under which a request costs least, so that the cost of routing shows most.
var load = gauge.Load{Connections: 16, Streams: 16}

// plan is what to measure.
type plan struct {
	lbd                                  string
	ingresses, changes, rounds, requests int
	idle                                 time.Duration
	adopt, pin                           bool
}

// checkMachine names everything that is missing.
func (p plan) checkMachine() (err error) {
	programs := []string{p.lbd, "kube-apiserver", "h2load", "nghttpd"}
	if p.pin {
		programs = append(programs, "taskset")
	}
	for _, program := range programs {
		if _, missing := exec.LookPath(program); missing != nil {
			err = errors.Join(err, fmt.Errorf("%s is missing; run `make bench-ingress`", program))
		}
	}
	return errors.Join(err, lab.Probe())
}

func (p plan) run(ctx context.Context) (r *report, err error) {
	if err := p.checkMachine(); err != nil {
		return nil, err
	}
	s := &site{plan: p, lab: lab.New()}
	if s.dir, err = os.MkdirTemp("", "lbd-bench-ingress-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.build(ctx); err != nil {
		return nil, err
	}

	r = &report{plan: p, results: map[layout]*result{}}
	for i, l := range layouts {
		log.Printf("writing %d %s", p.ingresses, l)
		write := s.rearrange
		if i == 0 {
			write = s.addApps
		}
		if err := write(ctx, l); err != nil {
			return nil, err
		}
		result := &result{}
		if err := s.measureControl(ctx, l, result); err != nil {
			return nil, fmt.Errorf("%s: %w", l, err)
		}
		if err := s.measureRequests(ctx, l, result); err != nil {
			return nil, fmt.Errorf("%s: %w", l, err)
		}
		r.results[l] = result
	}
	return r, nil
}

// measureControl times the changes, with an lbd that may use every CPU.
func (s *site) measureControl(ctx context.Context, l layout, r *result) error {
	b, err := s.startLBD(ctx, setup{layout: l})
	if err != nil {
		return err
	}
	defer b.stop()
	r.start = b.tookToServe

	log.Printf("timing %d changes", s.changes*len(changes))
	if r.changes, err = s.timeChanges(ctx, l, b); err != nil {
		return err
	}
	log.Print("waiting for the address in every status")
	if err := b.await(ctx, time.Second, func() error { return s.hasStatuses(ctx) }); err != nil {
		return err
	}

	log.Print("watching lbd idle")
	used, err := gauge.CPUDuring(b.Pid, func() error {
		select {
		case <-ctx.Done():
		case <-time.After(s.idle):
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	r.idleCores = float64(used) / float64(s.idle)
	r.resident, err = gauge.Resident(b.Pid)
	return err
}

// measureRequests interleaves two lbds, so that a slow spell of the machine falls on both.
func (s *site) measureRequests(ctx context.Context, l layout, r *result) error {
	many, err := s.startLBD(ctx, setup{layout: l, oneCPU: true})
	if err != nil {
		return err
	}
	defer many.stop()
	one, err := s.startLBD(ctx, setup{layout: l, oneCPU: true, oneRoute: true})
	if err != nil {
		return err
	}
	defer one.stop()

	log.Printf("timing %d rounds of requests", s.rounds)
	samples := map[*balancer][]time.Duration{}
	turns := [][]*balancer{{many, one}, {one, many}}
	for round := range s.rounds + 1 {
		for _, b := range turns[round%2] {
			cost, err := s.timeRequests(b, l.target(s.lastApp()), s.requests)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			samples[b] = append(samples[b], cost)
		}
	}
	// The first round is a warm-up.
	r.many, r.one = samples[many][1:], samples[one][1:]
	return nil
}
