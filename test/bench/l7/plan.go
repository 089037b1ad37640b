package main

import (
	"errors"
	"fmt"
	"log"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// plan is what to measure.
type plan struct {
	lbd, before, perf                      string
	rounds, requests, streams, connections int
	settle                                 time.Duration
	slow, pin                              bool

	// These are the rows. That of idle streams is left out if streams is 0.
	workloads  []workload
	footprints []footprint
	floods     []flood
}

// selectRows takes the rows whose names match, of those that -rounds and -streams leave in.
func (p *plan) selectRows(only *regexp.Regexp) error {
	var names []string
	skip := func(name string) bool {
		names = append(names, name)
		return !only.MatchString(name)
	}
	if p.rounds > 0 {
		p.workloads = slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return skip(w.name) })
	}
	if p.streams > 0 {
		if skip(idleStreams) {
			p.streams = 0
		}
		p.footprints = slices.DeleteFunc(slices.Clone(footprints), func(f footprint) bool { return skip(f.name) })
		p.floods = slices.DeleteFunc(slices.Clone(floods), func(f flood) bool { return skip(f.name) })
	}
	if !slices.ContainsFunc(names, only.MatchString) {
		return fmt.Errorf("-only %q matches none of the rows that the other flags leave in:\n%s", only, strings.Join(names, "\n"))
	}
	return nil
}

// checkPrograms names every program that is missing, and where to get it.
func (p plan) checkPrograms() (err error) {
	need := func(program, remedy string) {
		if _, missing := exec.LookPath(program); missing != nil {
			err = errors.Join(err, fmt.Errorf("%s is missing; %s", program, remedy))
		}
	}
	need(p.lbd, "run `make build`")
	if p.before != "" {
		need(p.before, "give -before the path of an lbd")
	}
	if p.pin {
		need("taskset", "install Debian's util-linux, or pass -pin=false")
	}
	if p.perf != "" {
		need("perf", "install Debian's linux-perf")
	}
	if len(p.workloads)+len(p.footprints) > 0 {
		need("haproxy", "install Debian's haproxy, and put /usr/sbin on PATH")
	}
	need("h2load", "install Debian's nghttp2-client")
	need("nghttpd", "install Debian's nghttp2-server, and put /usr/sbin on PATH")
	return err
}

// subjects returns the proxies to measure, and those that are not installed.
func (p plan) subjects() (present, missing []subject) {
	present = []subject{lbd}
	if p.before != "" {
		present = append(present, oldLBD)
	}
	present = append(present, haproxy)
	optional := func(sub subject, program string) {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, sub)
		} else {
			present = append(present, sub)
		}
	}
	optional(nginx, "nginx")
	if !p.slow {
		return present, missing
	}
	optional(traefik, "traefik")
	optional(caddy, "caddy")
	return append(present, reverseProxy), missing
}

func (p plan) run() (r *report, err error) {
	if err := p.checkPrograms(); err != nil {
		return nil, err
	}
	r = &report{plan: p}
	r.subjects, r.missing = p.subjects()
	for _, w := range p.workloads {
		log.Printf("%s: timing %d rounds", w.name, p.rounds)
		result, err := p.measure(w, w.among(r.subjects))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		r.results = append(r.results, result)
	}
	if p.streams > 0 {
		if r.memory, err = p.measureMemory(); err != nil {
			return nil, fmt.Errorf("idle streams: %w", err)
		}
	}
	for _, f := range p.footprints {
		log.Printf("%s: holding %d connections", f.name, p.connections)
		result, err := p.measureFootprint(f, r.fastSubjects())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		r.held = append(r.held, result)
	}
	for _, f := range p.floods {
		peak, err := p.peakUnder(f)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		r.peaks = append(r.peaks, peak)
	}
	return r, nil
}
