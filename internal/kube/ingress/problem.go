package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	maxMessageBytes = 1024
	maxQuotedBytes  = 100
	// maxAlike bounds an object's problems of one reason, since each is an Event.
	maxAlike = 5
)

type problems []Problem

func (p *problems) add(object Ref, reason Reason, format string, args ...any) {
	*p = append(*p, Problem{object, reason, shorten(fmt.Sprintf(format, args...), maxMessageBytes)})
}

// tidy returns them as a [Result] has them.
func (p problems) tidy() []Problem {
	slices.SortFunc(p, func(a, b Problem) int {
		if a.Object != b.Object {
			return a.Object.compare(b.Object)
		}
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), strings.Compare(a.Message, b.Message))
	})
	var kept []Problem
	for _, next := range slices.Compact(p) {
		if i := len(kept) - maxAlike; i < 0 || kept[i].Object != next.Object || kept[i].Reason != next.Reason {
			kept = append(kept, next)
		}
	}
	return kept
}

// quote makes any text safe to show.
func quote(s string) string { return strconv.Quote(shorten(s, maxQuotedBytes)) }

func shorten(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most-len("...")], "") + "..."
}
