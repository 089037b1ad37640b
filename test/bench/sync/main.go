// This benchmark measures how fast one node's flows reach another's table, and prints
// Markdown tables. It needs root. docs/performance.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/gauge"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench-sync: ")
	serveIfNode()
	p, err := parseFlags(os.Args[1:])
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	r := report{plan: p}
	for _, forward := range []l4.Forward{l4.DSR, l4.NAT} {
		column, err := p.measure(forward)
		if err != nil {
			log.Fatalf("%s: %v", forward, err)
		}
		r.columns = append(r.columns, column)
	}
	fmt.Print(r)
}

func parseFlags(args []string) (plan, error) {
	var p plan
	flags := flag.NewFlagSet("bench-sync", flag.ExitOnError)
	flags.IntVar(&p.flows, "flows", 1_000_000, "flows that a joining node learns")
	flags.IntVar(&p.joins, "joins", 3, "nodes that join, one after another")
	flags.DurationVar(&p.hold, "hold", 10*time.Second, "how long the last of them is watched afterwards")
	flags.IntVar(&p.rate, "rate", 50_000, "new flows a second")
	flags.DurationVar(&p.duration, "duration", 20*time.Second, "how long that rate lasts")
	flags.DurationVar(&p.lifetime, "lifetime", 5*time.Second, "how long each of those flows lasts")
	flags.IntVar(&p.maxFlows, "max-flows", 1<<20, "the size of each node's table")
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	switch {
	case min(p.flows, p.joins, p.rate) < 1 || min(p.hold, p.duration, p.lifetime) <= 0:
		return p, errors.New("every count and time must be above zero")
	case p.flows > p.maxFlows:
		return p, fmt.Errorf("%d flows do not fit; raise -max-flows", p.flows)
	}
	return p, nil
}
