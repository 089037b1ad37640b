package admin

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// l7Text renders a service that uses the L7 tier: first its routes, and then each of its pools that comes from the config
// file.
func (p statusView) l7Text(service Service, now time.Time) string {
	sections := []string{p.heading(service) + "\n" + service.vipSummary() + service.L7.summary() + "\n"}
	if routes := p.routesText(service); routes != "" {
		sections = append(sections, routes)
	}
	for _, name := range service.L7.Pools {
		if pool := p.pools[name]; !pool.Source.InCluster() {
			sections = append(sections, pool.l7Heading()+table(p.backendsOf(service, pool), true, now))
		}
	}
	return strings.Join(sections, "\n")
}

// routesText renders the table of a service's L7 routes. It is empty if there is nothing to show.
func (p statusView) routesText(service Service) string {
	if service.L7 == nil || len(service.L7.Routes) == 0 && service.L7.refused() == 0 {
		return ""
	}
	rows := service.routeRows()
	shown := p.shownRoutes(rows)
	return routeTable(shown) + omittedNote(len(rows)-len(shown), "route")
}

func (p Pool) l7Heading() string {
	return fmt.Sprintf("%s  %s  request skew %.2f%s%s\n%s%s",
		p.title(), p.skewText(), p.RequestSkew, p.watchSummary(), p.Retries.summary(), p.RetryBudget.summary(), warning(p, "new work"))
}

// summary returns a line that describes the budget. It is empty for the default budget.
func (b *RetryBudget) summary() string {
	if b == nil || b.Source == FromDefault {
		return ""
	}
	source := "the file"
	if b.Source == FromPolicy {
		source = "XBackendTrafficPolicy " + b.Policy
	}
	span := func(seconds float64) time.Duration { return time.Duration(math.Round(seconds * float64(time.Second))) }
	return fmt.Sprintf("retry budget %d%% over %v, or %d in %v, from %s\n", b.Percent, span(b.IntervalSeconds), b.MinRetries, span(b.MinIntervalSeconds), source)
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
	summary := fmt.Sprintf("l7  %s  %s  balance %s", flows, transport, l.Balance)
	if l.IngressClass != "" {
		summary += "  ingress class " + l.IngressClass
	}
	return summary
}

func (b Backend) hasWatches() bool { return b.Watches > 0 }

// watchSummary returns the skew of the pool's Kubernetes watches, for its heading. It is empty for a pool without watches.
func (p Pool) watchSummary() string {
	if !slices.ContainsFunc(p.Backends, Backend.hasWatches) {
		return ""
	}
	return fmt.Sprintf("  watch skew %.2f", p.WatchSkew)
}

// summary returns the retry counts for a pool's heading. It is empty while all the counts are zero.
func (r Retries) summary() string {
	if r == (Retries{}) {
		return ""
	}
	return fmt.Sprintf("  %d retried, %d denied, %d resent", r.Retried, r.Denied, r.Resent)
}

// routeRow is a row of the route table: a route, or the requests that matched none or were refused.
type routeRow struct {
	Route
	matchText string
	requests  uint64
	redirects bool
}

// routeRows returns a row for each route. It adds rows for unmatched and refused requests where those can
// occur.
func (s Service) routeRows() []routeRow {
	requests := map[string]uint64{}
	for _, latency := range s.L7.Latencies {
		requests[latency.Route] += latency.Count
	}
	var rows []routeRow
	for _, r := range s.L7.Routes {
		rows = append(rows, routeRow{r, r.match(), requests[r.Name], r.RequireTLS && !s.L7.TLS})
	}
	refused := s.L7.refused()
	if unmatched := requests[""] - refused; unmatched > 0 || !slices.ContainsFunc(s.L7.Routes, Route.matchesAll) {
		rows = append(rows, routeRow{Route{Name: "-", Pool: cmp.Or(s.Pool, "(404)")}, "no route", unmatched, false})
	}
	if refused > 0 {
		rows = append(rows, routeRow{Route{Name: "-", Pool: "(refused)"}, "bad request", refused, false})
	}
	return rows
}

// refused counts the requests that were turned away before routing.
func (l *L7) refused() (n uint64) {
	for _, r := range l.Responses {
		if r.Destination == (Destination{}) && r.Code != http.StatusNotFound {
			n += r.Count
		}
	}
	return n
}

// routeTable renders the rows. If any route comes from the cluster, the first column says which object, or which route of
// the config file, each row stands for.
func routeTable(rows []routeRow) string {
	first := column[routeRow]{"ROUTE", false, func(r routeRow) string { return r.Name }}
	if slices.ContainsFunc(rows, routeRow.inCluster) {
		first = column[routeRow]{"FROM", false, routeRow.origin}
	}
	return renderTable([]column[routeRow]{
		first,
		{"MATCH", false, func(r routeRow) string { return r.matchText }},
		{"POOL", false, routeRow.destination},
		{"REQUESTS", true, func(r routeRow) string { return strconv.FormatUint(r.requests, 10) }},
		{"RETRY", true, func(r routeRow) string { return strconv.Itoa(r.Retries) }},
		{"CANARY", false, func(r routeRow) string { return r.Canary.summary() }},
	}, rows)
}

func (r routeRow) origin() string {
	switch r.Source {
	case FromIngress:
		return "Ingress " + r.Ingress
	case FromCluster:
		return r.Origin.String()
	case FromFile:
		return "file, route " + r.Name
	default:
		return r.Name
	}
}

func (r routeRow) destination() string {
	switch {
	case r.redirects:
		return "(308 to https)"
	case r.Unserved:
		return fmt.Sprintf("(%d, unserved)", cmp.Or(r.FixedStatus, http.StatusServiceUnavailable))
	case r.Answers:
		return r.answer(r.FixedStatus)
	}
	var shares []string
	for _, share := range r.Split {
		shares = append(shares, fmt.Sprint(cmp.Or(share.Pool, r.answer(share.FixedStatus)), "=", share.Weight))
	}
	return cmp.Or(strings.Join(shares, ","), r.Pool)
}

// answer stands for a filter's response in the POOL column.
func (r routeRow) answer(fixedStatus int) string {
	if r.Source == FromCluster && fixedStatus != 0 {
		return fmt.Sprintf("(%d)", fixedStatus)
	}
	return "(a filter answers)"
}

func (r Route) matchesAll() bool { return r.Host == "" && r.Path == "" && r.match() == "/*" }

func (r Route) match() string {
	text := strings.TrimSpace(r.Method + " " + r.hostAndPath())
	if names := slices.Concat(r.Headers, r.QueryParams); len(names) > 0 {
		text += " by " + strings.Join(names, ", ")
	}
	// An object's path may hold characters that would control the terminal.
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

func (r Route) hostAndPath() string {
	if r.PathExcept != "" {
		return r.Host + "~" + r.PathPattern + " except " + r.PathExcept
	}
	if r.PathPattern != "" {
		return r.Host + "~" + r.PathPattern
	}
	if r.PathStart != "" {
		return r.Host + r.PathStart + "*"
	}
	return r.Host + cmp.Or(r.Path, strings.TrimSuffix(r.PathPrefix, "/")+"/*")
}

// summary names the canary's pool, and lists the rules that select its requests, in the order that they are tried.
func (c *Canary) summary() string {
	if c == nil {
		return ""
	}
	name := c.Pool
	if c.Ingress != "" {
		name += " (Ingress " + c.Ingress + ")"
	}
	if c.Suspended || c.Ingress != "" && c.EffectiveWeight < c.Weight {
		return name + " gets nothing until a backend is ready"
	}
	var rules []string
	if c.Header != "" {
		rules = append(rules, "header "+c.Header)
	}
	if c.Cookie != "" {
		rules = append(rules, "cookie "+c.Cookie)
	}
	rules = append(rules, fmt.Sprintf("weight %d/%d", c.Weight, c.WeightTotal))
	return name + " by " + strings.Join(rules, ", ")
}
