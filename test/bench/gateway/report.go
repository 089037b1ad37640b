package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// result holds the measurements of one balancer.
type result struct {
	alone, withService newRoutes
	load               loadResult
	// These are read with one route, with all, and after each round's deletion.
	empty, loaded memory
	emptied       []memory
	// peak is the most resident bytes.
	peak int
	maps kernelMaps
}

// memory is a process's resident bytes, and how many of them are not pages of a file, such as its program.
type memory struct{ resident, anonymous int }

// report prints as Markdown. It has a result for each of the plan's products.
type report struct {
	plan
	results []result
}

func (r *report) String() string {
	var t strings.Builder
	fmt.Fprintf(&t, "%d HTTPRoutes and %d Services. lbd has the hook %s, and Traefik a throttle of %s. Times are the median (and range) of %d routes.\n\n|",
		r.routes, r.services, r.hook, r.throttle, r.samples)
	for _, o := range r.products {
		t.WriteString(" | " + o.name)
	}
	t.WriteString(" |\n|---" + strings.Repeat("|--:", len(r.products)) + "|\n")
	row := func(title string, cell func(result) string) {
		t.WriteString("| " + title)
		for _, of := range r.results {
			t.WriteString(" | " + cell(of))
		}
		t.WriteString(" |\n")
	}
	size := func(title string, bytes func(result) int) {
		row(title+", MiB", func(of result) string { return fmt.Sprint(bytes(of) >> 20) })
	}
	series := func(title string, bytes func(memory) int) {
		row(title+", MiB", func(of result) string {
			var sizes []string
			for _, m := range of.emptied {
				sizes = append(sizes, fmt.Sprint(bytes(m)>>20))
			}
			return strings.Join(sizes, ", ")
		})
	}
	row("A new route serves after, ms", func(of result) string { return gauge.Spread(of.alone.took, time.Millisecond) })
	row("The same with a new Service, ms", func(of result) string { return gauge.Spread(of.withService.took, time.Millisecond) })
	row("New routes that first answered an error other than 404", func(of result) string {
		return fmt.Sprintf("%d of %d", of.alone.failedFirst+of.withService.failedFirst, 2*r.samples)
	})
	row(fmt.Sprintf("Failed requests during %d changes", r.changes), func(of result) string { return fmt.Sprintf("%d of %d", of.load.failed, of.load.requests) })
	row("Changes that the clients saw", func(of result) string { return fmt.Sprint(of.load.switches) })
	size("Resident memory with one route", func(of result) int { return of.empty.resident })
	size("With all routes", func(of result) int { return of.loaded.resident })
	size("At its peak", func(of result) int { return of.peak })
	series("After each round's routes are deleted", func(m memory) int { return m.resident })
	size("Anonymous memory with one route", func(of result) int { return of.empty.anonymous })
	series("After each round", func(m memory) int { return m.anonymous })
	size("BPF maps within those figures", func(of result) int { return of.maps.resident })
	size("BPF maps besides", func(of result) int { return of.maps.all - of.maps.resident })
	return t.String()
}
