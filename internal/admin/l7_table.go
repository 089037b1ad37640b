package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// l7Text lays out a service with an L7 tier: its routes, and then each pool.
func (s Status) l7Text(service Service, now time.Time) string {
	sections := []string{s.heading(service) + "\n" + service.holding() + service.L7.summary() + "\n"}
	if len(service.L7.Routes) > 0 || service.L7.refused() > 0 {
		sections = append(sections, routeTable(service.routeRows()))
	}
	for _, name := range service.L7.Pools {
		p, _ := s.Pool(name)
		heading := fmt.Sprintf("pool %s  skew %.2f  request skew %.2f%s%s\n", p.Name, p.Skew, p.RequestSkew, p.watchSummary(), p.Retries.summary())
		sections = append(sections, heading+warning(p, "new work")+table(service.join(p), true, now))
	}
	return strings.Join(sections, "\n")
}

func (l *L7) takesEveryFlow() bool { return l.Percent == 100 && len(l.Sources) == 0 }

func (l *L7) summary() string {
	flows := "every flow"
	if l.Percent < 100 {
		flows = fmt.Sprintf("%d%% of flows", l.Percent)
	}
	if len(l.Sources) > 0 {
		flows += " from " + strings.Trim(fmt.Sprint(l.Sources), "[]")
	}
	transport := "cleartext"
	if l.TLS {
		transport = "tls"
	}
	return fmt.Sprintf("l7  %s  %s  balance %s", flows, transport, l.Balance)
}

func (b Backend) hasWatches() bool { return b.Watches > 0 }

// watchSummary is empty for a pool without watches.
func (p Pool) watchSummary() string {
	if !slices.ContainsFunc(p.Backends, Backend.hasWatches) {
		return ""
	}
	return fmt.Sprintf("  watch skew %.2f", p.WatchSkew)
}

// summary is empty while there is nothing to tell.
func (r Retries) summary() string {
	if r == (Retries{}) {
		return ""
	}
	return fmt.Sprintf("  %d retried, %d denied, %d resent", r.Retried, r.Denied, r.Resent)
}

// routeRow is a route, or a way for a request to take none.
type routeRow struct {
	Route
	takes    string
	requests uint64
}

// routeRows accounts for every request. It leaves out the rows that tell nothing.
func (s Service) routeRows() []routeRow {
	requests := map[string]uint64{}
	for _, latency := range s.L7.Latencies {
		requests[latency.Route] += latency.Count
	}
	var rows []routeRow
	for _, r := range s.L7.Routes {
		rows = append(rows, routeRow{r, r.match(), requests[r.Name]})
	}
	refused := s.L7.refused()
	if unmatched := requests[""] - refused; unmatched > 0 || !slices.ContainsFunc(s.L7.Routes, Route.matchesAll) {
		rows = append(rows, routeRow{Route{Name: "-", Pool: cmp.Or(s.Pool, "(404)")}, "no route", unmatched})
	}
	if refused > 0 {
		rows = append(rows, routeRow{Route{Name: "-", Pool: "(refused)"}, "bad request", refused})
	}
	return rows
}

// refused counts the requests that were turned away before routing.
func (l *L7) refused() (n uint64) {
	for _, r := range l.Responses {
		if r.Leg == (Leg{}) && r.Code != http.StatusNotFound {
			n += r.Count
		}
	}
	return n
}

func routeTable(rows []routeRow) string {
	return layOut([]column[routeRow]{
		{"ROUTE", false, func(r routeRow) string { return r.Name }},
		{"MATCH", false, func(r routeRow) string { return r.takes }},
		{"POOL", false, func(r routeRow) string { return r.Pool }},
		{"REQUESTS", true, func(r routeRow) string { return strconv.FormatUint(r.requests, 10) }},
		{"RETRY", true, func(r routeRow) string { return strconv.Itoa(r.Retries) }},
		{"CANARY", false, func(r routeRow) string { return r.Canary.summary() }},
	}, rows)
}

func (r Route) matchesAll() bool { return r.Host == "" && r.Path == "" && r.match() == "/*" }

func (r Route) match() string {
	return r.Host + cmp.Or(r.Path, strings.TrimSuffix(r.PathPrefix, "/")+"/*")
}

// summary lists the rules in the order that they are tried.
func (c *Canary) summary() string {
	if c == nil {
		return ""
	}
	if c.Suspended {
		return c.Pool + " gets nothing until a backend is ready"
	}
	var rules []string
	if c.Header != "" {
		rules = append(rules, "header "+c.Header)
	}
	if c.Cookie != "" {
		rules = append(rules, "cookie "+c.Cookie)
	}
	rules = append(rules, fmt.Sprintf("weight %d/%d", c.Weight, c.WeightTotal))
	return c.Pool + " by " + strings.Join(rules, ", ")
}
