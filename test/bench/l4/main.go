// This benchmark measures what lbd's XDP and tc programs cost per packet, beside a MAC swap and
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

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/gauge"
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
	tables := flags.String("parts", "ipv4,ipv6,tc,cores", "the tables to measure")
	cases := flags.String("cases", "one,million,new", "the traffic to send")
	modes := flags.String("modes", "dsr,ipip,nat,reply", "the paths through lbd to measure on one CPU")
	coreModes := flags.String("core-modes", "nat", "the paths through lbd to measure on two CPUs")
	coreBalances := flags.String("balances", "maglev,source,least-load,least-conn", "the ways of balancing to measure on two CPUs")
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	if p.rounds < 1 || p.packets < 1 {
		return p, errors.New("-rounds and -packets must be at least 1")
	}

	var (
		paths   []subject
		methods []l4.Balance
	)
	subjectKey := func(s subject) string { return s.key }
	err := errors.Join(
		choose(&p.parts, "-parts", *tables, parts, func(in part) string { return in.key }),
		choose(&p.scenarios, "-cases", *cases, scenarios, func(s scenario) string { return s.key }),
		choose(&p.modes, "-modes", *modes, lbdSubjects, subjectKey),
		choose(&paths, "-core-modes", *coreModes, lbdSubjects, subjectKey),
		choose(&methods, "-balances", *coreBalances, balances, func(b l4.Balance) string { return string(b) }),
	)
	for _, path := range paths {
		for _, method := range methods {
			p.balanced = append(p.balanced, path.balancedBy(method))
		}
	}
	if err == nil && runtime.NumCPU() < 2 && slices.ContainsFunc(p.parts, func(in part) bool { return in.twoCPUs }) {
		err = errors.New("the part cores needs two CPUs; leave it out of -parts")
	}
	return p, err
}

// choose sets *chosen to those of all whose keys are in a flag's comma-separated list.
func choose[T any](chosen *[]T, flagName, list string, all []T, key func(T) string) error {
	wanted := strings.Split(list, ",")
	var keys []string
	for _, item := range all {
		keys = append(keys, key(item))
		if slices.Contains(wanted, key(item)) {
			*chosen = append(*chosen, item)
		}
	}
	for _, w := range wanted {
		if !slices.Contains(keys, w) {
			return fmt.Errorf("%s: unknown name %q; choose from %s", flagName, w, strings.Join(keys, ", "))
		}
	}
	return nil
}
