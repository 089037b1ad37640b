package policy

import (
	"net/http"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	maxResends = 3
	// maxDoublings bounds a backoff at eight times its setting, before jitter.
	maxDoublings = 3
)

// History is what has been done for one request.
type History struct {
	resends, refusals, retries int
}

// Step is what follows a failed try. A request whose response has begun has none.
type Step uint8

// The steps.
const (
	// Stop lets the failure stand.
	Stop Step = iota
	// Resend is free, and ResendAfresh is too but needs a new connection.
	Resend
	ResendAfresh
	// Again is a retry, which the budget has paid for.
	Again
	// Denied is a retry that the budget would not pay for.
	Denied
)

// Case is a failed try.
type Case struct {
	Fate   stream.Fate
	Method string
	// Retries is how many the route allows for a failure of this kind.
	Retries int
	// Replayable means that all of the body so far has been kept.
	Replayable bool
}

// Next is the one classifier of failures. It records its answer in h, and calls
// pay at most once, to charge the budget.
func (h *History) Next(c Case, pay func() bool) Step {
	switch {
	case !c.Replayable:
		return Stop
	case !c.Fate.MayHaveRun():
		return h.resend(c.Fate, pay)
	case c.Fate == stream.Stale && Idempotent(c.Method):
		// A new connection cannot be stale, so a request that kills its server is sent only once more.
		return ResendAfresh
	case h.retries >= c.Retries:
		return Stop
	case !pay():
		return Denied
	}
	h.retries++
	return Again
}

// Idempotent reports whether sending a request twice has the effect of sending it once (RFC 9110, section 9.2.2).
func Idempotent(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}

func (h *History) resend(fate stream.Fate, pay func() bool) Step {
	if h.resends == maxResends {
		return Stop
	}
	// One refusal is a race with a limit. More are a backend that sheds load.
	if fate == stream.Refused {
		h.refusals++
		if h.refusals > 1 && !pay() {
			return Denied
		}
	}
	h.resends++
	if h.resends == maxResends {
		return ResendAfresh
	}
	return Resend
}

// Wait is the time before the latest retry. jitter is from 0 to 1, and adds up to a half.
func (h *History) Wait(backoff time.Duration, jitter float64) time.Duration {
	wait := backoff << min(h.retries-1, maxDoublings)
	return wait + time.Duration(float64(wait)*jitter/2)
}
