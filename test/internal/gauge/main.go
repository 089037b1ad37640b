package gauge

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
)

// Main is the whole of a benchmark's command: it reads the flags, runs until it is done
// or interrupted, and prints the report.
func Main[Plan any, Report fmt.Stringer](name string, parse func(args []string) (Plan, error), run func(Plan, context.Context) (Report, error)) {
	log.SetFlags(log.Ltime | log.Lmsgprefix)
	log.SetPrefix(name + ": ")
	plan, err := parse(os.Args[1:])
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	report, err := run(plan, ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
}

// ParseFlags parses the command line of a benchmark, which takes flags and no other argument.
func ParseFlags(flags *flag.FlagSet, args []string) error {
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; -h lists the flags", flags.Arg(0))
	}
	return nil
}
