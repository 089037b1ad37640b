// This benchmark measures what lbd's XDP program costs per packet, beside a MAC swap and
// Katran, and prints Markdown tables. It needs root. docs/performance.md
// describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench-l4: ")
	// lbd warns of XDP on a veth, which matters only to packets that are really sent.
	slog.SetLogLoggerLevel(slog.LevelError)
	p, err := parseFlags(os.Args[1:])
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if err := isolate(); err != nil {
		log.Fatal(err)
	}
	r, err := p.run()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(r)
}

func parseFlags(args []string) (plan, error) {
	p := plan{dir: privateDir}
	flags := flag.NewFlagSet("bench-l4", flag.ExitOnError)
	flags.StringVar(&p.katran, "katran", "", "also measure Katran's balancer.bpf.o at this `path`")
	flags.IntVar(&p.rounds, "rounds", 9, "samples of each target in each case")
	flags.IntVar(&p.packets, "packets", 1_000_000, "packets in a sample")
	flags.IntVar(&p.cpu, "cpu", runtime.NumCPU()-1, "the CPU to run on")
	cases := flags.String("cases", "one,million,new", "the traffic to send")
	modes := flags.String("modes", "dsr,ipip,nat,reply", "the paths through lbd to measure")
	if err := flags.Parse(args); err != nil {
		return p, err
	}
	if flags.NArg() > 0 {
		return p, fmt.Errorf("unexpected argument %q; -h lists the flags", flags.Arg(0))
	}
	if p.rounds < 1 || p.packets < 1 {
		return p, errors.New("-rounds and -packets must be at least 1")
	}

	var err error
	if p.scenarios, err = choose(*cases, scenarios, func(s scenario) string { return s.key }); err != nil {
		return p, fmt.Errorf("-cases: %w", err)
	}
	chosen, err := choose(*modes, lbdSubjects, func(s subject) string { return s.key })
	if err != nil {
		return p, fmt.Errorf("-modes: %w", err)
	}
	p.subjects = []subject{floorSubject}
	if p.katran != "" {
		p.subjects = append(p.subjects, katranSubject)
	}
	p.subjects = append(p.subjects, chosen...)
	return p, nil
}

// choose returns those of all whose keys are in a comma-separated list.
func choose[T any](list string, all []T, key func(T) string) ([]T, error) {
	wanted := strings.Split(list, ",")
	var (
		keys   []string
		chosen []T
	)
	for _, item := range all {
		keys = append(keys, key(item))
		if slices.Contains(wanted, key(item)) {
			chosen = append(chosen, item)
		}
	}
	for _, w := range wanted {
		if !slices.Contains(keys, w) {
			return nil, fmt.Errorf("unknown name %q; choose from %s", w, strings.Join(keys, ", "))
		}
	}
	return chosen, nil
}
