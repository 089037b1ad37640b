package resource

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/lbd/lbd/internal/model"
)

const (
	// MaxMessageBytes is the longest message of an Event.
	MaxMessageBytes = 1024
	// MaxQuotedBytes is the most of an object's own text that a message repeats.
	MaxQuotedBytes = 100
	// MaxPerReason limits how many problems of one reason an object has, since each becomes an Event.
	MaxPerReason = 5
)

// Problems collects what is wrong with the objects of one translation.
type Problems []model.Problem

// Add records a problem. It shortens the texts so that together they fit an Event.
func (p *Problems) Add(object model.Origin, reason model.Reason, cause, fix string) {
	p.Append(model.Problem{Object: object, Reason: reason, Cause: cause, Fix: fix})
}

// AddAbout is [Problems.Add] for a cause that lies in another object, which is of that kind.
func (p *Problems) AddAbout(kind model.Kind, object model.Origin, reason model.Reason, cause, fix string) {
	p.Append(model.Problem{Object: object, Reason: reason, Cause: cause, Fix: fix, About: kind})
}

// Append is [Problems.Add] for a problem with any of its fields.
func (p *Problems) Append(problem model.Problem) {
	problem.Fix = Shorten(problem.Fix, MaxMessageBytes/2)
	problem.Cause = Shorten(problem.Cause, MaxMessageBytes-(len(problem.Message())-len(problem.Cause)))
	*p = append(*p, problem)
}

// Normalize sorts the problems by object, and drops repeats and those beyond [MaxPerReason].
func (p Problems) Normalize() []model.Problem {
	slices.SortFunc(p, func(a, b model.Problem) int {
		if a.Object != b.Object {
			return CompareOrigins(a.Object, b.Object)
		}
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), strings.Compare(a.Cause, b.Cause), strings.Compare(a.Fix, b.Fix))
	})
	var kept []model.Problem
	for _, next := range slices.Compact(p) {
		if i := len(kept) - MaxPerReason; i < 0 || kept[i].Object != next.Object || kept[i].Reason != next.Reason {
			kept = append(kept, next)
		}
	}
	return kept
}

// Quote shortens and escapes text from an object, so that it is safe to show in a message.
func Quote(s string) string { return strconv.Quote(Shorten(s, MaxQuotedBytes)) }

// Shorten cuts a text to at most that many bytes, and marks the cut.
func Shorten(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most-len("...")], "") + "..."
}
