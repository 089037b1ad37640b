package main

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"slices"

	"github.com/lbd/lbd/pkg/l4"
)

// subject is a target that can be chosen: a row of the report.
type subject struct {
	key, title string
	// mode is zero unless the subject is lbd.
	mode mode
}

var (
	floorSubject  = subject{key: "floor", title: "floor (wrapper and MAC swap)"}
	katranSubject = subject{key: "katran", title: "Katran"}
	lbdSubjects   = []subject{
		{"dsr", "lbd `dsr`", mode{forward: l4.DSR}},
		{"ipip", "lbd `ipip`", mode{forward: l4.IPIP}},
		{"nat", "lbd `nat`, to the backend", mode{forward: l4.NAT}},
		{"reply", "lbd `nat`, to the client", mode{forward: l4.NAT, reply: true}},
	}
	balances = []l4.Balance{l4.Maglev, l4.SourceHash, l4.LeastLoad, l4.LeastConn}
)

func (s subject) balancedBy(b l4.Balance) subject {
	s.key, s.title, s.mode.balance = fmt.Sprint(s.key, " by ", b), fmt.Sprintf("%s, `%s`", s.title, b), b
	return s
}

// part is a table of the report.
type part struct {
	key, title string
	hook       hook
	family     family
	// twoCPUs makes it compare two CPUs at once with one at a time, for each way of balancing.
	twoCPUs bool
}

var parts = []part{
	{"ipv4", "IPv4 at XDP", xdp, ipv4, false},
	{"ipv6", "IPv6 at XDP", xdp, ipv6, false},
	{"tc", "IPv4 at tc", tc, ipv4, false},
	{"cores", "IPv4 at XDP, on two CPUs", xdp, ipv4, true},
}

// plan is what to measure.
type plan struct {
	parts     []part
	scenarios []scenario
	// modes are lbd's rows on one CPU, and balanced are its rows on two.
	modes, balanced []subject
	// katran is the path of Katran's object file, or empty.
	katran string
	// dir is where lbd may mount and pin.
	dir                  string
	cpu, rounds, packets int
}

// subjects returns a part's rows. The first is the floor.
func (p plan) subjects(in part) []subject {
	rows := []subject{floorSubject}
	if p.katran != "" && in.hook == xdp {
		rows = append(rows, katranSubject)
	}
	if in.twoCPUs {
		return append(rows, p.balanced...)
	}
	// A test run at tc reuses one skb, and the kernel refuses to encapsulate an skb twice.
	return slices.DeleteFunc(append(rows, p.modes...), func(s subject) bool { return in.hook == tc && s.mode.forward == l4.IPIP })
}

func (p plan) otherCPU() int { return (p.cpu + 1) % runtime.NumCPU() }

func (p plan) run() (*report, error) {
	r := &report{plan: p, samples: map[cell][]nanoseconds{}}
	for _, in := range p.parts {
		for _, s := range p.scenarios {
			for _, group := range p.groups(in, s) {
				if err := p.measure(in, s, group, r); err != nil {
					return nil, fmt.Errorf("%s, %s: %w", in.title, s.title, err)
				}
			}
		}
	}
	return r, nil
}

// groups returns the sets of subjects that are set up together.
func (p plan) groups(in part, s scenario) (groups [][]subject) {
	// A backend opens no flows.
	subjects := slices.DeleteFunc(p.subjects(in), func(sub subject) bool { return sub.mode.reply && s.flows == 0 })
	if !in.twoCPUs {
		return [][]subject{subjects}
	}
	// No CPU is spare for lbd's sweep timer, and no subject should pay for the sweeps of the others.
	for _, sub := range subjects[1:] {
		groups = append(groups, []subject{floorSubject, sub})
	}
	return groups
}

// measure sets up subjects afresh for one scenario, and times them.
func (p plan) measure(in part, s scenario, subjects []subject, r *report) (err error) {
	var all []*traffic
	defer func() {
		for _, t := range all {
			err = errors.Join(err, t.Close())
		}
	}()
	cpus, paces := []int{p.cpu}, []pace{inTurns}
	if in.twoCPUs {
		cpus, paces = append(cpus, p.otherCPU()), append(paces, atOnce)
	}

	for i, sub := range subjects {
		log.Printf("%s, %s: preparing %s", in.title, s.title, sub.key)
		t, err := p.open(sub, site{uint8(i), in.family, in.hook}, cpus)
		if err == nil {
			all = append(all, t)
			err = t.prepare(s)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", sub.key, err)
		}
	}
	// The subjects take turns, so that a slow period of the machine affects all equally.
	for range p.rounds {
		for _, t := range all {
			for _, pace := range paces {
				cost, err := t.sample(p.packets, pace)
				if err != nil {
					return fmt.Errorf("%s: %w", t.subject.key, err)
				}
				c := cell{in, t.subject, s, pace}
				r.samples[c] = append(r.samples[c], cost)
			}
		}
	}
	return r.noteMemory(all)
}

func (p plan) open(sub subject, at site, cpus []int) (*traffic, error) {
	var t target
	// lbd's sweep timer stays on the CPU that starts it. On the timed CPU, every
	// subject would pay for the sweeps of all the others.
	err := onCPU(p.otherCPU(), func() (err error) {
		switch sub {
		case floorSubject:
			t, err = openFloor(at)
		case katranSubject:
			t, err = openKatran(p.katran, cpus, at)
		default:
			t, err = openLBD(sub.mode, p.dir, at)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return newTraffic(sub, t, cpus)
}
