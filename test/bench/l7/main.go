// This benchmark measures what lbd's L7 tier costs in CPU and latency, beside HAProxy, nginx,
// Traefik, Caddy and httputil.ReverseProxy, and in memory. It prints Markdown and
// needs no privileges. docs/performance.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench-l7: ")
	playRoleIfAsked()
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
	flags := flag.NewFlagSet("bench-l7", flag.ExitOnError)
	flags.StringVar(&p.lbd, "lbd", "../bin/lbd", "the `path` of the lbd to measure")
	flags.StringVar(&p.before, "before", "", "the `path` of another lbd, to measure beside it")
	flags.StringVar(&p.perf, "perf", "", "run perf record on lbd, and keep the last row's profile at this `path`")
	only := regexp.MustCompile("")
	flags.Func("only", "measure only the rows whose names match this `regexp`", func(text string) (err error) {
		only, err = regexp.Compile(text)
		return err
	})
	flags.BoolVar(&p.slow, "slow", true, "measure Traefik, Caddy and httputil.ReverseProxy too")
	flags.IntVar(&p.rounds, "rounds", 15, "samples of each proxy in each row; 0 leaves out CPU and latency")
	flags.IntVar(&p.requests, "requests", 30_000, "requests in a sample; slow proxies get a tenth")
	flags.IntVar(&p.streams, "streams", 100_000, "idle streams to open; 0 leaves out memory")
	flags.IntVar(&p.connections, "connections", 5000, "HTTP/1.1 connections to hold open in each row of memory")
	flags.DurationVar(&p.settle, "settle", time.Second, "how long those stand still before the memory is read")
	flags.BoolVar(&p.pin, "pin", runtime.NumCPU() > 1, "give the proxy a CPU to itself")
	flags.BoolFunc("quick", "short for -rounds 3 -requests 10000 -streams 0 -slow=false", func(string) error {
		p.rounds, p.requests, p.streams, p.slow = 3, 10_000, 0, false
		return nil
	})
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	switch {
	case p.rounds < 0 || p.streams < 0 || p.rounds+p.streams == 0:
		return p, errors.New("-rounds and -streams must not be negative, nor both 0")
	case p.requests < minRequests || p.requests > maxRequests:
		return p, fmt.Errorf("-requests must be from %d, which fills every stream, to %d", minRequests, maxRequests)
	case p.connections < 1:
		return p, errors.New("-connections must be at least 1")
	}
	return p, p.selectRows(only)
}
