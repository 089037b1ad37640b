package ingress

import (
	"cmp"
	"errors"
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/pkg/l7"
)

// pathKind is in the order in which paths of one length are tried.
type pathKind uint8

const (
	exact pathKind = iota
	segments
	start
	// pattern is for the unserved alone.
	pattern
	// rest is a default backend's, and has no path.
	rest
)

// match is what a rule asks of a request. Rules that ask the same have equal ones.
type match struct {
	host, path string
	kind       pathKind
}

// acmePath stays in cleartext, where a CA looks for it before there is a certificate.
const acmePath = "/.well-known/acme-challenge"

// isChallenge reports whether a path is that of one HTTP-01 token.
func isChallenge(path string) bool {
	const base64URL = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	token, ok := strings.CutPrefix(path, acmePath+"/")
	return ok && token != "" && strings.TrimLeft(token, base64URL) == ""
}

func (m match) isChallenge() bool { return m.kind != pattern && isChallenge(m.path) }

func validHost(host string) bool {
	return len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) == 0
}

// matchOf returns the path in the form that requests are matched by.
func matchOf(host string, p networkingv1.HTTPIngressPath) (match, error) {
	m := match{host: host, path: cmp.Or(p.Path, "/")}
	if decoded, err := url.PathUnescape(m.path); err == nil {
		m.path = decoded
	}
	whole := m.path // a request's path that it should match
	switch ptr.Deref(p.PathType, networkingv1.PathTypeImplementationSpecific) {
	case networkingv1.PathTypeExact:
		m.kind = exact
	case networkingv1.PathTypePrefix:
		m.kind, m.path = segments, cmp.Or(strings.TrimSuffix(m.path, "/"), "/")
	case networkingv1.PathTypeImplementationSpecific:
		m = startMatch(host, m.path)
		whole += "x"
	default:
		return m, errors.New("has an unknown pathType; use Exact, Prefix or ImplementationSpecific")
	}
	switch clean := path.Clean(whole); {
	case whole[0] != '/':
		return m, errors.New("does not begin with a slash; add one")
	case !utf8.ValidString(whole), strings.ContainsFunc(whole, unicode.IsControl):
		return m, errors.New("does not decode to printable UTF-8; use the segments before that as a Prefix")
	case whole != clean && whole != strings.TrimSuffix(clean, "/")+"/":
		return m, errors.New(`would match nothing, since requests are matched without "//", "." and ".."; remove those`)
	}
	return m, nil
}

func startMatch(host, text string) match {
	if text == "/" {
		return match{host, text, segments}
	}
	return match{host, text, start}
}

// patternOf returns what ingress-nginx would match with a path that is a regular expression:
// from the start, in any letter case. One that RE2 cannot read stands for all that begins
// with the text before its first operator.
func patternOf(path string) *regexp.Regexp {
	if pattern, err := regexp.Compile("(?i)^" + path); err == nil {
		return pattern
	}
	i := strings.IndexAny(path, `\+*?(|[{^$.)`)
	if i > 0 && strings.ContainsAny(path[i:i+1], "*?{") {
		i-- // the character before it is optional
	}
	return regexp.MustCompile("(?i)^" + regexp.QuoteMeta(strings.ToValidUTF8(path[:max(i, 0)], "")))
}

// compare orders matches as they are to be tried.
func (m match) compare(o match) int {
	if m.host != o.host {
		return cmp.Or(cmp.Compare(m.breadth(), o.breadth()), strings.Compare(m.host, o.host))
	}
	// A long pattern must not hide a challenge.
	if first := m.isChallenge(); first != o.isChallenge() {
		if first {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(len(o.path), len(m.path)), cmp.Compare(m.kind, o.kind), strings.Compare(m.path, o.path))
}

func (m match) breadth() int {
	switch {
	case m.host == "":
		return 2
	case m.host[0] == '*':
		return 1
	}
	return 0
}

// route returns one that asks this of a request.
func (m match) route() l7.Route {
	r := l7.Route{Host: m.host}
	switch m.kind {
	case exact:
		r.Path = m.path
	case segments:
		r.PathPrefix = m.path
	case start:
		r.PathStart = m.path
	case pattern, rest:
	}
	return r
}

// escapeStars keeps a path's own stars apart from those that show its kind.
var escapeStars = strings.NewReplacer("%", "%25", "*", "%2A")

// String differs for matches that do.
func (m match) String() string {
	text := m.host + escapeStars.Replace(m.path)
	switch m.kind {
	case segments:
		return strings.TrimSuffix(text, "/") + "/*"
	case start:
		return text + "**"
	case pattern:
		return m.host + "~" + strings.ReplaceAll(url.PathEscape(m.path), "%2F", "/")
	case rest:
		return text + "(default)"
	default:
		return text
	}
}
