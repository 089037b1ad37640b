package policy

import (
	"regexp"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// Canary holds the rules that ingress-nginx has. Header is in lower case.
type Canary struct {
	Header, HeaderValue string
	HeaderPattern       *regexp.Regexp
	Cookie              string
	Weight, WeightTotal int
}

type verdict uint8

const (
	nextRule verdict = iota
	toCanary
	toStable
)

// Takes reports whether a request is bound for the canary. draw returns a number below its argument.
func (c *Canary) Takes(head *stream.Head, draw func(n int) int) bool {
	v := c.byHeader(head)
	if v == nextRule && c.Cookie != "" {
		v = keyword(cookie(head.Fields, c.Cookie))
	}
	if v == nextRule {
		return draw(c.WeightTotal) < c.Weight
	}
	return v == toCanary
}

func (c *Canary) byHeader(head *stream.Head) verdict {
	value := head.Fields.Get(c.Header)
	if c.Header == "host" {
		value = head.Authority
	}
	switch {
	case value == "":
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

// cookie is not http.ParseCookie, which gives up on a line for any one bad pair in it.
func cookie(fields stream.Fields, name string) string {
	for _, field := range fields {
		if field.Name != "cookie" {
			continue
		}
		for pair := range strings.SplitSeq(field.Value, ";") {
			if key, value, _ := strings.Cut(strings.TrimSpace(pair), "="); key == name {
				return value
			}
		}
	}
	return ""
}
