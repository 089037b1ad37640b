package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lbd/lbd/internal/model"
)

const (
	maxMessageBytes = 1024
	maxQuotedBytes  = 100
	// maxPerReason limits how many problems of one reason an object has, since each becomes an Event.
	maxPerReason = 5
)

type problems []model.Problem

func (p *problems) add(object model.Origin, reason model.Reason, format string, args ...any) {
	*p = append(*p, model.Problem{Object: object, Reason: reason, Message: shorten(fmt.Sprintf(format, args...), maxMessageBytes)})
}

// normalize sorts the problems by object, and drops repeats and those beyond [maxPerReason].
func (p problems) normalize() []model.Problem {
	slices.SortFunc(p, func(a, b model.Problem) int {
		if a.Object != b.Object {
			return compareOrigins(a.Object, b.Object)
		}
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), strings.Compare(a.Message, b.Message))
	})
	var kept []model.Problem
	for _, next := range slices.Compact(p) {
		if i := len(kept) - maxPerReason; i < 0 || kept[i].Object != next.Object || kept[i].Reason != next.Reason {
			kept = append(kept, next)
		}
	}
	return kept
}

// quote shortens and escapes text from an object, so that it is safe to show in a message.
func quote(s string) string { return strconv.Quote(shorten(s, maxQuotedBytes)) }

func shorten(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most-len("...")], "") + "..."
}
