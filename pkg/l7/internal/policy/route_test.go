package policy

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// takes is what the index must agree with.
func (m Match) takes(host, path string) bool {
	_, parent, _ := strings.Cut(host, ".")
	switch prefix := strings.TrimSuffix(m.PathPrefix, "/"); {
	case m.Host != "" && m.Host != host && m.Host != "*."+parent:
		return false
	case m.PathPattern != nil:
		return m.PathPattern.MatchString(path)
	case m.Path != "":
		return path == m.Path
	case m.PathStart != "":
		return strings.HasPrefix(path, m.PathStart)
	default:
		return prefix == "" || strings.HasPrefix(path+"/", prefix+"/")
	}
}

func TestTheRouterFindsWhatASearchInOrderWould(t *testing.T) {
	paths := rapid.StringMatching(`/([ab]{1,2}/){0,2}[ab]{0,2}`)
	matches := rapid.Custom(func(t *rapid.T) Match {
		m := Match{Host: rapid.SampledFrom([]string{"", "x.com", "*.com", "*.x.com"}).Draw(t, "host")}
		var text string
		*rapid.SampledFrom([]*string{&m.Path, &m.PathPrefix, &m.PathStart, &text}).Draw(t, "kind") = paths.Draw(t, "path")
		if text != "" {
			m.PathPattern = regexp.MustCompile(text)
		}
		return m
	})
	rapid.Check(t, func(t *rapid.T) {
		routes := rapid.SliceOfN(matches, 0, 20).Draw(t, "routes")
		router := NewRouter(routes)
		for _, path := range rapid.SliceOfN(paths, 30, 30).Draw(t, "paths") {
			for _, host := range []string{"x.com", "y.com", "y.x.com", "org"} {
				want := slices.IndexFunc(append(routes, Match{}), func(m Match) bool { return m.takes(host, path) })
				if got := router.Find(host, path); got != want {
					t.Fatalf("%s%s takes route %d, want %d", host, path, got, want)
				}
			}
		}
	})
}

func TestOverTLS(t *testing.T) {
	for _, c := range []struct{ authority, target, want string }{
		{"example.com:8080", "/a%2Fb?c=d", "https://example.com/a%2Fb?c=d"},
		{"[::1]:80", "//other/", "https://[::1]//other/"},
		{"[::1]", "*", "https://[::1]/"},
	} {
		if got := OverTLS(c.authority, c.target); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.authority, c.target, got, c.want)
		}
	}
}
