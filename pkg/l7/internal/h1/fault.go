package h1

import (
	"errors"
	"net/http"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// statusError describes a malformed message, with the status code to answer if the message is a request.
type statusError struct {
	status int
	why    string
}

func (e statusError) Error() string { return e.why }

func malformed(why string) error { return statusError{http.StatusBadRequest, why} }

var errSlowHead = statusError{http.StatusRequestTimeout, "the head of the request took too long"}

// statusFor returns the status code for a request that is refused with this error.
func statusFor(cause error) int {
	if fault, ok := errors.AsType[statusError](cause); ok {
		return fault.status
	}
	if errors.Is(cause, stream.ErrHeadOverLimit) {
		return http.StatusRequestHeaderFieldsTooLarge
	}
	return http.StatusBadRequest
}
