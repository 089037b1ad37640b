package main

import (
	"fmt"
	"io"

	"github.com/cilium/ebpf"
)

const (
	// tableFlows is the size of every flow table: lbd's default maxFlows.
	tableFlows = 1 << 20
	// halfOpenFlows is how many of those lbd gives to unanswered SYNs.
	halfOpenFlows = tableFlows / 4
	// anyFlows stands for the number in a table that is still filling.
	anyFlows = -1
)

// target is a forwarder under test.
type target interface {
	io.Closer
	program() program
	// verify fails unless the target's own counters show that it did all of
	// the work since the last call, and nothing else.
	verify(work) error
}

// work is what a batch asks of a target.
type work struct {
	// packets is how many it forwards.
	packets int
	// opened is how many flows it adds to its table.
	opened int
	// held is how many flows lbd holds afterwards, or anyFlows.
	held int
}

// counter pairs a reading with its right value.
type counter struct {
	name      string
	got, want uint64
}

func checkCounters(counters ...counter) error {
	for _, c := range counters {
		if c.got != c.want {
			return fmt.Errorf("counted %d %s, not %d; the timing would be of other work", c.got, c.name, c.want)
		}
	}
	return nil
}

// floor is a program that only swaps the MAC addresses. Its time is the overhead of the measurement.
type floor struct {
	*ebpf.Program
	site site
}

func openFloor(s site) (target, error) {
	p, err := ebpf.NewProgram(s.macSwapSpec())
	if err != nil {
		return nil, fmt.Errorf("load the MAC swap: %w", err)
	}
	return floor{p, s}, nil
}

func (f floor) program() program { return program{Program: f.Program, site: f.site} }
func (floor) verify(work) error  { return nil }
