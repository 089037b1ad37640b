// Package policy holds the proxy's decisions, apart from any connection. The
// caller supplies the time and the random numbers.
package policy

import (
	"net"
	"path"
	"strconv"
	"strings"
)

// Match is what a route asks of a request. An empty part asks nothing.
type Match struct {
	Host, Path, PathPrefix string
}

// Router finds the first route that matches, without trying those of other hosts.
type Router struct {
	matches []Match
	// byHost holds the indexes of matches, in order. Wildcards are there without their star.
	byHost map[string][]int
	// anyHost holds those that name no host.
	anyHost []int
}

// NewRouter keeps matches.
func NewRouter(matches []Match) *Router {
	r := &Router{matches: matches, byHost: map[string][]int{}}
	for i, m := range matches {
		if host := hostName(strings.TrimPrefix(m.Host, "*")); host != "" {
			r.byHost[host] = append(r.byHost[host], i)
		} else {
			r.anyHost = append(r.anyHost, i)
		}
	}
	return r
}

// Find returns the index of a request's route, or the number of routes if none matches.
func (r *Router) Find(authority, target string) int {
	first := len(r.matches)
	if first == 0 {
		return 0
	}
	path := cleanPath(target)
	try := func(candidates []int) {
		for _, i := range candidates {
			if i < first && r.matches[i].takes(path) {
				first = i
			}
			if i >= first {
				return
			}
		}
	}
	if host := hostName(authority); len(r.byHost) > 0 && !strings.HasPrefix(host, ".") {
		try(r.byHost[host])
		if dot := strings.IndexByte(host, '.'); dot > 0 {
			try(r.byHost[host[dot:]])
		}
	}
	try(r.anyHost)
	return first
}

func (m Match) takes(path string) bool {
	if m.Path != "" {
		return path == m.Path
	}
	prefix := strings.TrimSuffix(m.PathPrefix, "/")
	rest, ok := strings.CutPrefix(path, prefix)
	return prefix == "" || ok && (rest == "" || rest[0] == '/')
}

func hostName(authority string) string {
	if strings.Contains(authority, ":") {
		if host, _, err := net.SplitHostPort(authority); err == nil {
			authority = host
		}
	}
	return strings.ToLower(strings.Trim(strings.TrimSuffix(authority, "."), "[]"))
}

// cleanPath reads a target as a backend is likely to, so that "/a/../b" and
// "/%62" cannot slip past a route for "/b".
func cleanPath(target string) string {
	p, _, _ := strings.Cut(target, "?")
	p, _, _ = strings.Cut(p, "#")
	if strings.Contains(p, "%") {
		p = unescape(p)
	}
	if !strings.Contains(p, "/.") && !strings.Contains(p, "//") {
		return p
	}
	cleaned := path.Clean(p)
	if strings.HasSuffix(p, "/") && cleaned != "/" {
		cleaned += "/"
	}
	return cleaned
}

// unescape passes over a bad escape, where url.PathUnescape would decode nothing.
func unescape(p string) string {
	decoded := make([]byte, 0, len(p))
	for i := 0; i < len(p); i++ {
		c := p[i]
		if c == '%' && i+2 < len(p) {
			if n, err := strconv.ParseUint(p[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

// IsWatch reports whether a target is a Kubernetes watch, which stays open for minutes.
func IsWatch(target string) bool {
	if !strings.Contains(target, "watch") {
		return false
	}
	path, query, _ := strings.Cut(target, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(pair, "="); name == "watch" {
			return value != "0" && !strings.EqualFold(value, "false")
		}
	}
	return strings.Contains(path, "/watch/")
}
