package admin

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Text lays a status out for people: a heading and a table for each service,
// and for each pool that none uses. Ages are counted up to now.
func (s Status) Text(now time.Time) string {
	var sections []string
	if s.Error != "" {
		sections = append(sections, "The data path lags behind the states below: "+s.Error+"\n")
	}
	for _, service := range s.Services {
		p, _ := s.Pool(service.Pool)
		sections = append(sections, s.heading(service, p)+warning(p)+"\n"+table(service.join(p), now))
	}
	for _, p := range s.Pools {
		if !slices.ContainsFunc(s.Services, func(service Service) bool { return service.Pool == p.Name }) {
			sections = append(sections, "pool "+p.Name+"  no service uses it\n\n"+table(p.Backends, now))
		}
	}
	return strings.Join(sections, "\n")
}

// join returns the service's backends with their states, and its own traffic.
func (s Service) join(p Pool) []Backend {
	backends := make([]Backend, len(s.Backends))
	for i, t := range s.Backends {
		backends[i], _ = p.Backend(t.Name)
		backends[i].Traffic = t.Traffic
	}
	return backends
}

func (s Status) heading(service Service, p Pool) string {
	var listen, hooks []string
	for _, address := range service.Listen {
		if service.Protocol == "tcp" {
			listen = append(listen, address.String())
		} else {
			listen = append(listen, address.String()+"/"+service.Protocol)
		}
	}
	for _, i := range s.Interfaces {
		hooks = append(hooks, i.Hook+" on "+i.Name)
	}
	if len(hooks) == 0 {
		hooks = []string{"hook " + s.Hook}
	}
	return fmt.Sprintf("%s  %s  %s  %s  %s  skew %.2f\n",
		service.Name, strings.Join(listen, " "), service.Forward, service.Balance, strings.Join(hooks, ", "), p.Skew)
}

func warning(p Pool) string {
	switch {
	case p.FailOpen:
		return "No backend is ready, so pool " + p.Name + " is failing open.\n"
	case !slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.EffectiveWeight > 0 }):
		return "No backend of pool " + p.Name + " can take connections, so new ones are reset.\n"
	}
	return ""
}

// column is one column of a table.
type column struct {
	title  string
	number bool
	cell   func(Backend) string
}

// table has a PROXIED column only while there is something to put in it.
func table(backends []Backend, now time.Time) string {
	columns := []column{
		{"BACKEND", false, func(b Backend) string { return b.Name }},
		{"ADDRESS", false, func(b Backend) string { return b.Address.String() }},
		{"STATE", false, func(b Backend) string { return b.State }},
		{"CONNS", true, func(b Backend) string { return strconv.Itoa(b.Connections) }},
	}
	if slices.ContainsFunc(backends, func(b Backend) bool { return b.Proxied > 0 }) {
		columns = append(columns, column{"PROXIED", true, func(b Backend) string { return strconv.Itoa(b.Proxied) }})
	}
	wide := slices.ContainsFunc(backends, func(b Backend) bool { return b.Share >= 0.995 })
	columns = append(columns,
		column{"SHARE", false, func(b Backend) string { return bar(b.Share, wide) }},
		column{"WHY", false, func(b Backend) string { return why(b, now) }},
	)
	lines := make([]string, 1+len(backends))
	for _, c := range columns {
		for i, cell := range c.cells(backends) {
			lines[i] += cell + "  "
		}
	}
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

// cells returns the title and each backend's cell, padded to one width.
func (c column) cells(backends []Backend) []string {
	cells := []string{c.title}
	width := len(c.title)
	for _, b := range backends {
		cell := c.cell(b)
		cells, width = append(cells, cell), max(width, utf8.RuneCountInString(cell))
	}
	if !c.number {
		width = -width // fmt then pads on the right
	}
	for i, cell := range cells {
		cells[i] = fmt.Sprintf("%*s", width, cell)
	}
	return cells
}

// bar draws a share. Its figure has room for three digits if wide is set.
func bar(share float64, wide bool) string {
	const length = 10
	full, digits := int(math.Round(share*length)), 2
	if share > 0 {
		full = min(max(full, 1), length)
	}
	if wide {
		digits = 3
	}
	return fmt.Sprintf("%s%s %*.0f%%", strings.Repeat("█", full), strings.Repeat("░", length-full), digits, share*100)
}

// why is empty for a backend that needs no explaining.
func why(b Backend, now time.Time) string {
	age := now.Sub(b.Since).Truncate(time.Second)
	switch {
	case b.State == "ready" && b.EffectiveWeight < float64(b.Weight):
		return fmt.Sprintf("slow start, at %.0f%% of its weight", 100*b.EffectiveWeight/float64(b.Weight))
	case b.State == "ready":
		return ""
	case b.State == "down":
		return fmt.Sprintf("%s; reset %v ago", b.Reason, age)
	case b.FailOpen:
		return fmt.Sprintf("%s for %v; in use by fail-open", b.Reason, age)
	case !b.ResetAt.IsZero() && b.Connections > 0:
		return fmt.Sprintf("%s for %v; reset in %v", b.Reason, age, max(b.ResetAt.Sub(now), 0).Round(time.Second))
	default:
		return fmt.Sprintf("%s for %v", b.Reason, age)
	}
}
