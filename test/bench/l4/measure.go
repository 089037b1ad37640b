package main

import (
	"errors"
	"fmt"
	"log"
	"runtime"

	"github.com/lbd/lbd/pkg/l4"
)

// subject is a target that can be chosen: a row of the report.
type subject struct {
	key, title string
	// mode is zero unless the subject is lbd.
	mode mode
	// goal is the most that it may cost, as a share of Katran's cost.
	goal float64
}

var (
	floorSubject  = subject{key: "floor", title: "floor (wrapper and MAC swap)"}
	katranSubject = subject{key: "katran", title: "Katran"}
	lbdSubjects   = []subject{
		{"dsr", "lbd `dsr`", mode{forward: l4.DSR}, 0.5},
		{"ipip", "lbd `ipip`", mode{forward: l4.IPIP}, 0.5},
		{"nat", "lbd `nat`, to the backend", mode{forward: l4.NAT}, 0.8},
		{"reply", "lbd `nat`, to the client", mode{forward: l4.NAT, reply: true}, 0.8},
	}
)

// plan is what to measure.
type plan struct {
	scenarios []scenario
	subjects  []subject
	// katran is the path of Katran's object file.
	katran string
	// dir is where lbd may mount and pin.
	dir                  string
	cpu, rounds, packets int
}

// run measures every scenario, on a thread that it keeps for good.
func (p plan) run() (*report, error) {
	if err := keepThread(); err != nil {
		return nil, err
	}
	r := &report{plan: p, samples: map[cell][]nanoseconds{}}
	for _, s := range p.scenarios {
		if err := p.measure(s, r); err != nil {
			return nil, fmt.Errorf("%s: %w", s.title, err)
		}
	}
	return r, nil
}

// measure sets up every subject afresh for one scenario, and times it.
func (p plan) measure(s scenario, r *report) (err error) {
	var senders []*traffic
	defer func() {
		for _, t := range senders {
			err = errors.Join(err, t.Close())
		}
	}()

	// lbd's sweep timer stays on the CPU that starts it. On the timed CPU, every
	// subject would pay for the sweeps of all the others.
	if err := moveTo((p.cpu + 1) % runtime.NumCPU()); err != nil {
		return err
	}
	for i, sub := range p.subjects {
		if sub.mode.reply && s.flows == 0 {
			continue // a backend opens no flows
		}
		t, err := p.open(sub, site(i))
		if err != nil {
			return fmt.Errorf("%s: %w", sub.key, err)
		}
		senders = append(senders, t)
	}
	if err := moveTo(p.cpu); err != nil {
		return err
	}
	return p.takeTurns(s, senders, r)
}

// takeTurns interleaves the subjects, so that a slow period of the machine affects all equally.
func (p plan) takeTurns(s scenario, senders []*traffic, r *report) error {
	for _, t := range senders {
		log.Printf("%s: preparing %s", s.title, t.subject.key)
		if err := t.prepare(s); err != nil {
			return fmt.Errorf("%s: %w", t.subject.key, err)
		}
	}
	log.Printf("%s: timing %d rounds", s.title, p.rounds)
	for range p.rounds {
		for _, t := range senders {
			cost, err := t.sample(p.packets)
			if err != nil {
				return fmt.Errorf("%s: %w", t.subject.key, err)
			}
			c := cell{t.subject, s}
			r.samples[c] = append(r.samples[c], cost)
		}
	}
	return r.noteMemory(senders)
}

func (p plan) open(sub subject, at site) (*traffic, error) {
	var (
		t   target
		err error
	)
	switch sub {
	case floorSubject:
		t, err = openFloor(at)
	case katranSubject:
		t, err = openKatran(p.katran, p.cpu, at)
	default:
		t, err = openLBD(sub.mode, p.dir, at)
	}
	if err != nil {
		return nil, err
	}
	w, err := newWrapper(t.program())
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return &traffic{subject: sub, target: t, wrapper: w, site: at}, nil
}
