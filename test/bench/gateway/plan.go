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
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/test/internal/gauge"
)

// plan is what to measure.
type plan struct {
	lbd, hook                                  string
	routes, services, samples, changes, rounds int
	throttle, rest                             time.Duration
	products                                   []product
}

// checkMachine names everything that is missing.
func (p plan) checkMachine() (err error) {
	programs := []string{"kube-apiserver"}
	for _, o := range p.products {
		programs = append(programs, o.program(p))
	}
	for _, program := range programs {
		if _, missing := exec.LookPath(program); missing != nil {
			err = errors.Join(err, fmt.Errorf("%s is missing; run `make bench-gateway`", program))
		}
	}
	return errors.Join(err, lab.Probe())
}

func (p plan) run(ctx context.Context) (r *report, err error) {
	if err := p.checkMachine(); err != nil {
		return nil, err
	}
	s := &site{plan: p, lab: lab.New()}
	if s.dir, err = os.MkdirTemp("", "lbd-bench-gateway-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.build(ctx); err != nil {
		return nil, err
	}
	r = &report{plan: p}
	for _, o := range p.products {
		log.Printf("starting %s", o.name)
		b, err := s.start(ctx, o)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o.name, err)
		}
		err = b.measure(ctx)
		if b.stop(); err != nil {
			return nil, fmt.Errorf("%s: %w", o.name, b.withLog(err))
		}
		r.results = append(r.results, b.result)
	}
	return r, nil
}

// step is one part of a measurement.
type step struct {
	name string
	run  func(context.Context) error
}

// measure takes a balancer through every step, and leaves the cluster with no routes.
func (b *balancer) measure(ctx context.Context) error {
	r := &b.result
	r.emptied = make([]memory, b.rounds)
	steps := []step{
		{"adding the Gateway", b.addGateway},
		{"resting", b.readMemory(&r.empty)},
		{"adding the routes", b.addRoutes},
		{"resting", b.readMemory(&r.loaded)},
		{"timing new routes", b.timeNewRoutes},
		{"changing routes under load", b.changeUnderLoad},
		{"deleting the routes", b.deleteRoutes},
		{"deleting the Services that came with routes", b.deleteExtraServices},
		{"resting", b.readMemory(&r.emptied[0])},
	}
	for round := 1; round < b.rounds; round++ {
		steps = append(steps,
			step{"adding other routes", b.addOtherRoutes},
			step{"deleting those routes", b.deleteRoutes},
			step{"resting", b.readMemory(&r.emptied[round])},
		)
	}
	for _, step := range steps {
		log.Print(step.name)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	var err error
	if r.peak, err = gauge.PeakResident(b.Pid); err != nil {
		return err
	}
	r.maps, err = readKernelMaps(b.Pid)
	return err
}

func (b *balancer) readMemory(into *memory) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		if err := sleep.For(ctx, b.rest); err != nil {
			return err
		}
		if into.resident, err = gauge.Resident(b.Pid); err != nil {
			return err
		}
		into.anonymous, err = gauge.Anonymous(b.Pid)
		return err
	}
}
