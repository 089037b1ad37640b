package admin

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// l7Text lays out a service with an L7 tier: its routes, and then each pool.
func (s Status) l7Text(service Service, now time.Time) string {
	sections := []string{s.heading(service) + "\n" + service.L7.summary() + "\n"}
	if len(service.L7.Routes) > 0 {
		sections = append(sections, service.L7.routeTable())
	}
	for _, name := range service.L7.Pools {
		p, _ := s.Pool(name)
		heading := fmt.Sprintf("pool %s  skew %.2f  request skew %.2f%s\n", p.Name, p.Skew, p.RequestSkew, p.Retries.summary())
		sections = append(sections, heading+warning(p, "new work")+table(service.join(p), true, now))
	}
	return strings.Join(sections, "\n")
}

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

// summary is empty while there is nothing to tell.
func (r Retries) summary() string {
	if r == (Retries{}) {
		return ""
	}
	return fmt.Sprintf("  %d retried, %d denied, %d resent", r.Retried, r.Denied, r.Resent)
}

func (l *L7) routeTable() string {
	requests := map[string]uint64{}
	for _, latency := range l.Latencies {
		requests[latency.Route] += latency.Count
	}
	return layOut([]column[Route]{
		{"ROUTE", false, func(r Route) string { return r.Name }},
		{"MATCH", false, Route.match},
		{"POOL", false, func(r Route) string { return r.Pool }},
		{"REQUESTS", true, func(r Route) string { return strconv.FormatUint(requests[r.Name], 10) }},
		{"RETRY", true, func(r Route) string { return strconv.Itoa(r.Retries) }},
		{"CANARY", false, func(r Route) string { return r.Canary.summary() }},
	}, l.Routes)
}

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
