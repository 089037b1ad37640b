package l7

import (
	"slices"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// CleanPath returns a path as routes are compared with it: percent-decoded, and with ".", ".." and
// repeated slashes resolved.
func CleanPath(path string) string { return policy.CleanPath(path) }

// addTo appends the route's host and path to an index.
func (r *Route) addTo(index *policy.Router) {
	switch {
	case r.PathPattern != nil:
		index.AddPattern(r.Host, r.PathPattern)
	case r.Path != "":
		index.Add(r.Host, policy.Whole, r.Path)
	case r.PathStart != "":
		index.Add(r.Host, policy.Start, r.PathStart)
	default:
		index.Add(r.Host, policy.Segments, r.PathPrefix)
	}
}

// conditions holds what a route asks of a request beside its host and path.
type conditions struct {
	method string
	// headers has its names in lower case.
	headers, query []ValueMatch
}

func (r *Route) conditions() conditions {
	c := conditions{r.Method, slices.Clone(r.Headers), slices.Clone(r.Query)}
	for i, header := range c.headers {
		c.headers[i].Name = strings.ToLower(header.Name)
	}
	return c
}

func (c *conditions) holdFor(head *stream.Head) bool {
	return (c.method == "" || c.method == head.Method) &&
		!slices.ContainsFunc(c.headers, func(m ValueMatch) bool { return !m.takes(head.Lookup(m.Name)) }) &&
		!slices.ContainsFunc(c.query, func(m ValueMatch) bool { return !m.takes(policy.QueryValue(head.Target, m.Name)) })
}

func (m ValueMatch) takes(value string, present bool) bool {
	if m.Pattern != nil {
		return present && m.Pattern.MatchString(value)
	}
	return present && value == m.Value
}

var wildcardsToNUL = strings.NewReplacer("**", "\x00.\x00", "*", "\x00")

// Shadowed maps the index of each route that no request can reach to that of an earlier one which takes
// all its requests. It judges only routes that match by Path or PathPrefix.
func Shadowed(routes []Route) map[int]int {
	var index policy.Router
	shadowed := map[int]int{}
	for i := range routes {
		r := &routes[i]
		// This stands for all that the route matches, since only a wildcard or a prefix can match a NUL.
		host, path := wildcardsToNUL.Replace(r.Host), r.Path
		if path == "" {
			path = strings.TrimSuffix(r.PathPrefix, "/") + "/\x00"
		}
		first := index.Find(host, path, func(earlier int) bool { return routes[earlier].asksNoMoreThan(r) })
		r.addTo(&index)
		if first < i && r.PathStart == "" && r.PathPattern == nil {
			shadowed[i] = first
		}
	}
	return shadowed
}

// asksNoMoreThan compares the conditions of a route that matches by Path or PathPrefix with another's.
func (r *Route) asksNoMoreThan(other *Route) bool {
	within := func(own, others []ValueMatch) bool {
		return !slices.ContainsFunc(own, func(m ValueMatch) bool { return !slices.Contains(others, m) })
	}
	return r.PathStart == "" && r.PathPattern == nil && (r.Method == "" || r.Method == other.Method) &&
		within(r.Headers, other.Headers) && within(r.Query, other.Query)
}
