// This benchmark measures how soon the kernel's maps hold a change of state, among
// thousands of backends. It prints Markdown and needs root.
// docs/performance.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

func main() { gauge.Main("bench-state", parseFlags, plan.run) }

func parseFlags(args []string) (p plan, err error) {
	flags := flag.NewFlagSet("bench-state", flag.ExitOnError)
	flags.StringVar(&p.lbd, "lbd", "../bin/lbd", "the `path` of the lbd to measure")
	flags.StringVar(&p.haproxy, "haproxy", "haproxy", "the `path` of the HAProxy whose checks are measured for comparison; empty for none")
	flags.IntVar(&p.services, "services", 500, fmt.Sprintf("services, each with %d backends of its own", poolSize))
	flags.IntVar(&p.changes, "changes", 30, "samples of each kind of change")
	flags.DurationVar(&p.interval, "interval", 2*time.Second, "the time between two probes of a backend")
	flags.DurationVar(&p.idle, "idle", 4*time.Second, "how long to watch a balancer that only probes")
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	switch {
	case p.changes < 1 || p.changes > p.services:
		return p, errors.New("-changes must be from 1 to the number of services")
	case p.interval <= 0 || p.idle <= 0:
		return p, errors.New("-interval and -idle must be above 0")
	}
	return p, nil
}
