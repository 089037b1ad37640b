// Package policy holds the proxy's decisions, apart from any connection. The
// caller supplies the time and the random numbers.
package policy

import (
	"cmp"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
	"unicode/utf8"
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
	texts trie[firsts]
	// patterns has those texts with their case folded. Patterns that share one are tried in turn.
	patterns trie[[]pattern]
	// foldedBytes is how much of a path can match the longest of those. It is zero without patterns.
	foldedBytes int
}

type pattern struct {
	*regexp.Regexp
	route int
}

// firsts holds the first route of each kind that has one text.
type firsts struct{ whole, segments, start int }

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
		text := foldCase(literalStart(m.PathPattern))
		alike := p.patterns.at(text, nil)
		*alike, p.foldedBytes = append(*alike, pattern{m.PathPattern, route}), max(p.foldedBytes, utf8.UTFMax*len(text), 1)
		return
	}
	text := cmp.Or(m.Path, m.PathStart, strings.TrimSuffix(m.PathPrefix, "/"))
	switch f := p.texts.at(text, firsts{none, none, none}); {
	case m.Path != "":
		f.whole = min(f.whole, route)
	case m.PathStart != "" || text == "":
		f.start = min(f.start, route)
	default:
		f.segments = min(f.segments, route)
	}
}

// literalStart returns a text that begins every path which the pattern matches, letter case aside.
func literalStart(pattern *regexp.Regexp) string {
	parsed, err := syntax.Parse(pattern.String(), syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat || parsed.Sub[0].Op != syntax.OpBeginText {
		return ""
	}
	var text []rune
	for _, part := range parsed.Sub[1:] {
		if part.Op != syntax.OpLiteral {
			break
		}
		text = append(text, part.Rune...)
	}
	return string(text)
}

// foldCase gives one spelling to all texts that (?i) takes for the same.
func foldCase(text string) string {
	return strings.Map(func(r rune) rune {
		least := r
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			least = min(least, other)
		}
		return least
	}, text)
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
	p.texts.walk(path, func(f *firsts, rest string) {
		first = min(first, f.start)
		if rest == "" || rest[0] == '/' {
			first = min(first, f.segments)
		}
		if rest == "" {
			first = min(first, f.whole)
		}
	})
	if p.foldedBytes == 0 {
		return first
	}
	p.patterns.walk(foldCase(path[:min(len(path), p.foldedBytes)]), func(alike *[]pattern, _ string) {
		for _, pattern := range *alike {
			if pattern.route >= first {
				return
			}
			if pattern.MatchString(path) {
				first = pattern.route
			}
		}
	})
	return first
}
