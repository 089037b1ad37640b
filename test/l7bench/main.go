// L7bench measures what lbd's L7 tier costs per request, beside HAProxy and
// httputil.ReverseProxy, and per idle stream. It prints Markdown and needs no
// privileges. docs/performance-l7.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("l7bench: ")
	becomeReverseProxyIfAsked()
	p, err := parseFlags(os.Args[1:])
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	r, err := p.run()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(r)
}

func parseFlags(args []string) (p plan, err error) {
	flags := flag.NewFlagSet("l7bench", flag.ExitOnError)
	flags.StringVar(&p.lbd, "lbd", "../bin/lbd", "the `path` of the lbd to measure")
	flags.IntVar(&p.rounds, "rounds", 5, "samples of each proxy under each load; 0 leaves out CPU")
	flags.IntVar(&p.requests, "requests", 50_000, "requests in a sample")
	flags.IntVar(&p.streams, "streams", 100_000, "idle streams to open; 0 leaves out memory")
	flags.BoolVar(&p.pin, "pin", runtime.NumCPU() > 1, "give the proxy a CPU to itself")
	flags.BoolFunc("quick", "short for -rounds 3 -requests 10000 -streams 0, which takes seconds", func(string) error {
		p.rounds, p.requests, p.streams = 3, 10_000, 0
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return p, err
	}
	switch {
	case flags.NArg() > 0:
		return p, fmt.Errorf("unexpected argument %q; -h lists the flags", flags.Arg(0))
	case p.rounds < 0 || p.streams < 0 || p.rounds+p.streams == 0:
		return p, errors.New("-rounds and -streams must not be negative, nor both 0")
	case p.requests < minRequests:
		return p, fmt.Errorf("-requests must be at least %d, to fill every stream", minRequests)
	}
	return p, nil
}
