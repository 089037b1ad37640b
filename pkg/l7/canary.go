package l7

import (
	"cmp"
	"math/rand/v2"
	"regexp"
	"strings"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// Canary diverts some of a route's requests: by header, else by cookie, else by
// weight. While its pool takes no work, it diverts none.
type Canary struct {
	Pool string
	// Header names one whose value "always" diverts and "never" does not. With
	// HeaderValue, or else HeaderPattern, only a match diverts.
	Header, HeaderValue string
	HeaderPattern       *regexp.Regexp
	// Cookie names one whose value "always" diverts and "never" does not.
	Cookie string
	// Weight out of WeightTotal is the chance for the rest. A zero total means 100.
	Weight, WeightTotal int
}

// prepare returns a copy in the form that takes needs.
func (c Canary) prepare() *Canary {
	c.Header, c.WeightTotal = strings.ToLower(c.Header), cmp.Or(c.WeightTotal, limit.DefaultWeightTotal)
	return &c
}

// verdict is what one of a canary's rules says. The rules are those of ingress-nginx.
type verdict uint8

const (
	nextRule verdict = iota
	toCanary
	toStable
)

// takes reports whether a request is bound for the canary.
func (c *Canary) takes(head *stream.Head) bool {
	v := c.byHeader(head)
	if v == nextRule && c.Cookie != "" {
		v = keyword(cookie(head, c.Cookie))
	}
	if v == nextRule {
		return rand.IntN(c.WeightTotal) < c.Weight
	}
	return v == toCanary
}

func (c *Canary) byHeader(head *stream.Head) verdict {
	switch value, _ := head.Lookup(c.Header); {
	case c.Header == "" || value == "":
	case c.HeaderValue != "":
		if value == c.HeaderValue {
			return toCanary
		}
	case c.HeaderPattern != nil:
		if c.HeaderPattern.MatchString(value) {
			return toCanary
		}
	default:
		return keyword(value)
	}
	return nextRule
}

func keyword(value string) verdict {
	switch value {
	case "always":
		return toCanary
	case "never":
		return toStable
	}
	return nextRule
}

// cookie returns the value of a cookie. http.ParseCookie would give up on a line for any one bad pair in it.
func cookie(head *stream.Head, name string) string {
	line, _ := head.Lookup("cookie")
	for pair := range strings.SplitSeq(line, ";") {
		if key, value, _ := strings.Cut(strings.TrimSpace(pair), "="); key == name {
			return value
		}
	}
	return ""
}
