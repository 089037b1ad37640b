// This benchmark gives lbd and Traefik, one after the other, thousands of HTTPRoutes on a real kube-apiserver. It measures
// how soon a new route serves, whether changes fail requests, and what the routes cost in memory. It prints Markdown and
// needs root. docs/performance.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

func main() { gauge.Main("bench-gateway", parseFlags, plan.run) }

func parseFlags(args []string) (p plan, err error) {
	flags := flag.NewFlagSet("bench-gateway", flag.ExitOnError)
	flags.StringVar(&p.lbd, "lbd", "../bin/lbd", "the `path` of the lbd to measure")
	flags.StringVar(&p.hook, "hook", "auto", "lbd's node.hook")
	flags.DurationVar(&p.throttle, "throttle", 0, "Traefik's providersThrottleDuration, whose own default is 2s")
	flags.IntVar(&p.routes, "routes", 5000, "HTTPRoutes, each with a hostname of its own")
	flags.IntVar(&p.services, "services", 500, "Services that the routes share, each with two endpoints")
	flags.IntVar(&p.samples, "samples", 20, "new routes of each kind")
	flags.IntVar(&p.changes, "changes", 1000, "changes to routes under load")
	flags.IntVar(&p.rounds, "rounds", 2, "how often the routes are created and deleted, each time with other names")
	flags.DurationVar(&p.rest, "rest", 10*time.Second, "how long a balancer is idle before its memory is read")
	only := flags.String("only", "", "the one `balancer` to measure: lbd or Traefik (default both)")
	if err := gauge.ParseFlags(flags, args); err != nil {
		return p, err
	}
	p.products = slices.DeleteFunc(slices.Clone(products), func(o product) bool { return *only != "" && o.name != *only })
	p.services = min(p.services, p.routes)
	switch {
	case len(p.products) == 0:
		return p, fmt.Errorf("-only has no balancer %q; give lbd or Traefik", *only)
	case p.routes < changingRoutes:
		return p, fmt.Errorf("-routes must be at least %d", changingRoutes)
	case p.services < 1 || p.samples < 1 || p.changes < 1 || p.rounds < 1:
		return p, errors.New("-services, -samples, -changes and -rounds must be above 0")
	case p.newService(p.samples) > mostServices:
		return p, errors.New("the pod network has no room for so many -services and -samples")
	}
	return p, nil
}
