package l7

import (
	"slices"
	"strconv"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// Retry sends a request again although it may have run, within the pool's
// [RetryBudget]. A request that provably never ran is sent again without it.
type Retry struct {
	// Attempts is how many retries may follow the first attempt.
	Attempts int
	// Methods holds those that are retried after a reset, a timeout or one of Codes.
	// It has no default: if it is empty, only GRPCCodes are retried.
	Methods []string
	// SkipResets and SkipTimeouts leave out that kind of failure.
	SkipResets, SkipTimeouts bool
	// Codes holds HTTP statuses.
	Codes []int
	// GRPCCodes holds the gRPC statuses that are retried, whatever Methods says,
	// when they come in place of a response.
	GRPCCodes []int
	// Backoff is the least wait before the first retry. It doubles for each next.
	Backoff time.Duration
}

// clone returns the zero value, which retries nothing, for nil.
func (r *Retry) clone() Retry {
	if r == nil {
		return Retry{}
	}
	own := *r
	own.Methods, own.Codes, own.GRPCCodes = slices.Clone(r.Methods), slices.Clone(r.Codes), slices.Clone(r.GRPCCodes)
	return own
}

// coversFailure reports whether a request that got no response is to be retried.
func (r *Retry) coversFailure(method string, timedOut bool) bool {
	skipped := timedOut && r.SkipTimeouts || !timedOut && r.SkipResets
	return !skipped && slices.Contains(r.Methods, method)
}

// coversResponse reports whether a request that got this response is to be retried.
func (r *Retry) coversResponse(method string, response *stream.Head) bool {
	if len(r.GRPCCodes) > 0 {
		if code, err := strconv.Atoi(response.Fields.Get("grpc-status")); err == nil && slices.Contains(r.GRPCCodes, code) {
			return true
		}
	}
	return slices.Contains(r.Codes, response.Status) && slices.Contains(r.Methods, method)
}
