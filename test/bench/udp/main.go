// This benchmark sends one-shot UDP queries through lbd to one backend at a steady rate, beside
// idle longer sessions, and counts what is lost. It prints Markdown and needs root.
package main

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

func main() { gauge.Main("bench-udp", parseFlags, plan.run) }

func parseFlags(args []string) (p plan, err error) {
	flags := flag.NewFlagSet("bench-udp", flag.ExitOnError)
	flags.StringVar(&p.lbd, "lbd", "../bin/lbd", "the `path` of the lbd to measure")
	flags.StringVar(&p.hook, "hook", "userspace", "lbd's node.hook")
	flags.IntVar(&p.rate, "rate", 2000, "queries a second, each from a new socket")
	flags.DurationVar(&p.length, "length", time.Minute, "how long to send them")
	flags.IntVar(&p.sessions, "sessions", 1000, "longer sessions that stay idle meanwhile")
	flags.IntVar(&p.clients, "clients", mostClients, "client addresses; with fewer, more queries reuse the port of a recent one")
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	switch {
	case p.rate < 1 || p.length <= 0 || p.sessions < 0:
		return p, errors.New("-rate and -length must be above 0, and -sessions at least 0")
	case p.clients < 1 || p.clients > mostClients:
		return p, fmt.Errorf("-clients must be from 1 to %d", mostClients)
	}
	return p, nil
}
