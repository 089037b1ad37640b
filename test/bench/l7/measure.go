package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// samples holds a time from each round, for each proxy.
type samples map[subject][]time.Duration

// result is what was measured of a workload.
type result struct {
	workload
	// samples holds the CPU time per request, or a latency.
	samples samples
	// top is each proxy's requests or handshakes a second, beside a latency.
	top map[subject]float64
}

// measure starts a backend and the proxies, afresh for each workload.
func (p plan) measure(w workload, subjects []subject) (r result, err error) {
	if w.metric == cpuTimeByWorkers {
		p.pin = false
		for _, sub := range subjects {
			subjects = append(subjects, sub.withTwoWorkers())
		}
	}
	s, err := newSite(p)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	backend, err := s.startBackend(w.back, small, w.reply)
	if err != nil {
		return r, err
	}
	if w.metric == latencyAmidHandshakes {
		if err := s.useRSA(); err != nil {
			return r, err
		}
	}
	running := make([]*proxy, len(subjects))
	for i, sub := range subjects {
		if running[i], err = s.startProxy(sub, w, backend.address); err != nil {
			return r, err
		}
	}
	switch w.metric {
	case pacedLatency:
		return s.measureLatency(w, running, backend)
	case latencyAmidHandshakes:
		return s.measureHandshakes(w, running)
	case cpuTime, cpuTimeByWorkers:
	}
	costs, err := s.interleave(running, func(px *proxy, usual int) (time.Duration, error) {
		requests := w.requests(px.subject, usual)
		used, err := gauge.CPUDuring(px.Pid, func() error {
			_, err := s.send(w, requests, px.address)
			return err
		})
		if err != nil {
			return 0, err
		}
		return used / time.Duration(requests), px.account(requests)
	})
	return result{workload: w, samples: costs}, err
}

// measureLatency finds each proxy's top rate, and paces those that reach half of HAProxy's.
func (s *site) measureLatency(w workload, running []*proxy, backend server) (r result, err error) {
	gaps, err := s.interleave(running, func(px *proxy, usual int) (time.Duration, error) {
		requests := w.requests(px.subject, usual)
		rate, err := s.send(w, requests, px.address)
		if err != nil {
			return 0, err
		}
		return time.Duration(float64(time.Second) / rate), px.account(requests)
	})
	if err != nil {
		return r, err
	}
	r = result{workload: w, top: map[subject]float64{}}
	for sub, gap := range gaps {
		r.top[sub] = 1 / gauge.Median(gap).Seconds()
	}
	running = slices.DeleteFunc(running, func(px *proxy) bool { return r.top[px.subject] < r.pace() })
	r.samples, err = s.interleave(append(running, &proxy{server: backend, subject: direct}), func(px *proxy, usual int) (time.Duration, error) {
		bursts := max(2*usual, minRequests) / w.load.Streams // a percentile needs more than a mean does
		latency, err := s.pace(px.address, r.pace(), bursts)
		if err != nil {
			return 0, err
		}
		return latency, px.account(bursts * w.load.Streams)
	})
	return r, err
}

// pace is the requests a second at which latency is measured.
func (r result) pace() float64 { return r.top[haproxy] / 2 }

// interleave measures the proxies in turn, so that a slow period of the machine affects all equally. Round
// 0 is a short warm-up, which opens the connections to the backend.
func (s *site) interleave(running []*proxy, sample func(px *proxy, usual int) (time.Duration, error)) (samples, error) {
	all := samples{}
	for round := range s.rounds + 1 {
		usual := s.requests
		if round == 0 {
			usual /= 10
		}
		for turn := range running {
			px := running[(round+turn)%len(running)] // none is always first
			value, err := sample(px, usual)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", px.subject, err)
			}
			if round > 0 {
				all[px.subject] = append(all[px.subject], value)
			}
		}
	}
	return all, nil
}
