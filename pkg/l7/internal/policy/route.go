// Package policy holds the proxy's decisions, apart from any connection. The
// caller supplies the time and the random numbers.
package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Match is what a route asks of a request. An empty part asks nothing.
type Match struct {
	Host string
	// At most one is set: the whole path, its first whole segments, its first bytes, or a pattern.
	Path, PathPrefix, PathStart string
	PathPattern                 *regexp.Regexp
}

// Router finds the first route that matches, in a time that hardly depends on how many there are.
type Router struct {
	// none is the number of routes.
	none int
	// byHost has wildcards without their star.
	byHost  map[string]*paths
	anyHost paths
}

// paths indexes the routes of one host by the text that a request's path must begin with.
type paths struct {
	byText map[string]firsts
	// lengths holds those of the texts, each once, the shortest first.
	lengths []textLength
	// patterns cannot be indexed.
	patterns []pattern
}

type pattern struct {
	*regexp.Regexp
	route int
}

// firsts holds the first route of each kind that has one text.
type firsts struct{ whole, segments, start int }

type textLength struct {
	bytes int
	// midSegment is set if a text of this length may end inside a segment.
	midSegment bool
}

// NewRouter indexes matches.
func NewRouter(matches []Match) *Router {
	r := &Router{none: len(matches), byHost: map[string]*paths{}}
	for i, m := range matches {
		p := &r.anyHost
		if host := hostName(strings.TrimPrefix(m.Host, "*")); host != "" {
			if p = r.byHost[host]; p == nil {
				p = &paths{}
				r.byHost[host] = p
			}
		}
		p.add(m, i, r.none)
	}
	return r
}

func (p *paths) add(m Match, route, none int) {
	if m.PathPattern != nil {
		p.patterns = append(p.patterns, pattern{m.PathPattern, route})
		return
	}
	text := cmp.Or(m.Path, m.PathStart, strings.TrimSuffix(m.PathPrefix, "/"))
	f, known := p.byText[text]
	if !known {
		f = firsts{none, none, none}
	}
	midSegment := m.PathStart != "" || text == ""
	switch {
	case m.Path != "":
		f.whole = min(f.whole, route)
	case midSegment:
		f.start = min(f.start, route)
	default:
		f.segments = min(f.segments, route)
	}
	if p.byText == nil {
		p.byText = map[string]firsts{}
	}
	p.byText[text] = f

	i, known := slices.BinarySearchFunc(p.lengths, len(text), func(l textLength, bytes int) int { return l.bytes - bytes })
	if !known {
		p.lengths = slices.Insert(p.lengths, i, textLength{bytes: len(text)})
	}
	p.lengths[i].midSegment = p.lengths[i].midSegment || midSegment
}

// Find returns the index of a request's route, or the number of routes if none matches.
func (r *Router) Find(authority, target string) int {
	if r.none == 0 {
		return 0
	}
	path := cleanPath(target)
	first := r.anyHost.find(path, r.none)
	if host := hostName(authority); len(r.byHost) > 0 && !strings.HasPrefix(host, ".") {
		first = r.byHost[host].find(path, first)
		if dot := strings.IndexByte(host, '.'); dot > 0 {
			first = r.byHost[host[dot:]].find(path, first)
		}
	}
	return first
}

// find returns the first route that takes path, unless the given one comes before it.
func (p *paths) find(path string, first int) int {
	if p == nil {
		return first
	}
	for _, l := range p.lengths {
		if l.bytes > len(path) {
			break
		}
		whole := l.bytes == len(path)
		segmentEnds := whole || path[l.bytes] == '/'
		if !segmentEnds && !l.midSegment {
			continue
		}
		f, ok := p.byText[path[:l.bytes]]
		if !ok {
			continue
		}
		first = min(first, f.start)
		if segmentEnds {
			first = min(first, f.segments)
		}
		if whole {
			first = min(first, f.whole)
		}
	}
	for _, pattern := range p.patterns {
		if pattern.route < first && pattern.MatchString(path) {
			return pattern.route
		}
	}
	return first
}
