// This benchmark compares balancers in front of three kube-apiservers that are
// rolled, killed and frozen. It prints Markdown, draws each server's share
// through the roll, and needs root. docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/gauge"
)

// plan is what the flags ask for.
type plan struct {
	rows         []row
	lbd, plot    string
	settle       time.Duration
	goAwayChance float64
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench-roll: ")
	p, err := parseFlags(os.Args[1:])
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = p.run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags(args []string) (p plan, err error) {
	flags := flag.NewFlagSet("bench-roll", flag.ExitOnError)
	pattern := flags.String("rows", "", "a `regexp` that picks rows by name: "+names(allRows))
	flags.StringVar(&p.lbd, "lbd", "../bin/lbd", "the `path` of the lbd to measure")
	flags.StringVar(&p.plot, "plot", "../bin/roll.svg", "the `path` of the plot of the rolls; empty for none")
	flags.DurationVar(&p.settle, "settle", 30*time.Second, "the time from the last server's return until skew is measured")
	flags.Float64Var(&p.goAwayChance, "goaway-chance", maxGoAwayChance, "the apiservers' flag, in the rows that use it")
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	switch {
	case p.settle < skewWindow:
		return p, fmt.Errorf("-settle must be at least %v, over which requests are counted", skewWindow)
	case !(p.goAwayChance > 0 && p.goAwayChance <= maxGoAwayChance):
		return p, fmt.Errorf("-goaway-chance must be above 0 and at most %v", maxGoAwayChance)
	}
	p.rows, err = pickRows(*pattern)
	return p, err
}

// run reports the rows that it could measure, even if others failed.
func (p plan) run(ctx context.Context) error {
	if err := p.check(); err != nil {
		return err
	}
	var results []result
	var errs []error
	for i, r := range p.rows {
		log.Printf("%d of %d: %s", i+1, len(p.rows), r.name())
		if result, err := p.measure(ctx, r); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.name(), err))
		} else {
			results = append(results, result)
			log.Print(result.report)
			if faults := result.report.Err(); faults != nil {
				log.Print(faults)
			}
		}
		if ctx.Err() != nil {
			break
		}
	}
	if len(results) > 0 {
		fmt.Print(p.table(results))
	}
	if panels := plotted(results); p.plot != "" && len(panels) > 0 {
		errs = append(errs, os.WriteFile(p.plot, draw(panels), 0o644))
	}
	return errors.Join(errs...)
}

// check finds at once what would otherwise fail after some minutes.
func (p plan) check() error {
	if err := lab.Probe(); err != nil {
		return fmt.Errorf("%w; run as root, as `make bench-roll` does", err)
	}
	for _, r := range p.rows {
		if _, err := os.Stat(filepath.Dir(p.plot)); err != nil && r.event == roll {
			return fmt.Errorf("-plot: %w; make the folder first", err)
		}
		if _, err := p.program(r.balancer); err != nil {
			return err
		}
	}
	return nil
}
