package main

import (
	"errors"
	"fmt"
	"log"
	"os/exec"
	"regexp"
	"slices"
)

// plan is what to measure.
type plan struct {
	lbd, before               string
	rounds, requests, streams int
	only                      *regexp.Regexp
	slow, pin                 bool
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
	if p.rounds > 0 {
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
	if !p.slow {
		return present, nil
	}
	optional := func(sub subject, program string) {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, sub)
		} else {
			present = append(present, sub)
		}
	}
	optional(traefik, "traefik")
	optional(caddy, "caddy")
	return append(present, reverseProxy), missing
}

func (p plan) works() []work {
	return slices.DeleteFunc(slices.Clone(works), func(w work) bool { return p.rounds == 0 || p.only != nil && !p.only.MatchString(w.name) })
}

func (p plan) run() (r *report, err error) {
	if err := p.checkPrograms(); err != nil {
		return nil, err
	}
	r = &report{plan: p}
	r.subjects, r.missing = p.subjects()
	for _, w := range p.works() {
		log.Printf("%s: timing %d rounds", w.name, p.rounds)
		result, err := p.measure(w, r.subjects)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		r.results = append(r.results, result)
	}
	if p.streams > 0 {
		if r.memory, err = p.measureMemory(); err != nil {
			return nil, fmt.Errorf("idle streams: %w", err)
		}
		for _, f := range floods {
			peak, err := p.peakUnder(f)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", f.name, err)
			}
			r.peaks = append(r.peaks, peak)
		}
	}
	return r, nil
}
