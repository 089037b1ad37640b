package main

import (
	"errors"
	"fmt"
	"log"
	"os/exec"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// plan is what to measure.
type plan struct {
	lbd                       string
	rounds, requests, streams int
	pin                       bool
}

// checkPrograms names every program that is missing, and where to get it.
func (p plan) checkPrograms() (err error) {
	need := func(program, remedy string) {
		if _, missing := exec.LookPath(program); missing != nil {
			err = errors.Join(err, fmt.Errorf("%s is missing; %s", program, remedy))
		}
	}
	need(p.lbd, "run `make build`")
	if p.pin {
		need("taskset", "install Debian's util-linux, or pass -pin=false")
	}
	if p.rounds > 0 {
		need("haproxy", "install Debian's haproxy, and put /usr/sbin on PATH")
		need("h2load", "install Debian's nghttp2-client")
		need("nghttpd", "install Debian's nghttp2-server, and put /usr/sbin on PATH")
	}
	return err
}

func (p plan) run() (r *report, err error) {
	if err := p.checkPrograms(); err != nil {
		return nil, err
	}
	r = &report{plan: p}
	if p.rounds > 0 {
		if r.samples, err = p.measureCPU(); err != nil {
			return nil, err
		}
	}
	if p.streams > 0 {
		if r.memory, err = p.measureMemory(); err != nil {
			return nil, fmt.Errorf("idle streams: %w", err)
		}
	}
	return r, nil
}

// measureCPU interleaves the proxies, so that a slow spell of the machine falls
// on all alike.
func (p plan) measureCPU() (samples map[cell][]time.Duration, err error) {
	s, err := newSite(p)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	backend, err := s.startNghttpd()
	if err != nil {
		return nil, err
	}
	running := make([]*proxy, len(subjects))
	for i, sub := range subjects {
		if running[i], err = s.startProxy(sub, backend.address); err != nil {
			return nil, err
		}
	}

	samples = map[cell][]time.Duration{}
	for _, l := range loads {
		log.Printf("%s: timing %d rounds", l, p.rounds)
		// Round 0 is a short warm-up, which opens the connections to the backend.
		for round := range p.rounds + 1 {
			requests := p.requests
			if round == 0 {
				requests = max(requests/10, minRequests)
			}
			for _, px := range running {
				cost, err := s.sample(px, l, requests)
				if err != nil {
					return nil, fmt.Errorf("%s at %s: %w", px.subject, l, err)
				}
				if c := (cell{px.subject, l}); round > 0 {
					samples[c] = append(samples[c], cost)
				}
			}
		}
	}
	return samples, nil
}

// sample returns the proxy's CPU time per request.
func (s *site) sample(px *proxy, l gauge.Load, requests int) (time.Duration, error) {
	used, err := gauge.CPUDuring(px.Pid, func() error { return s.send(l, requests, px.address) })
	if err != nil {
		return 0, err
	}
	return used / time.Duration(requests), px.account(requests)
}
