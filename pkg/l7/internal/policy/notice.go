package policy

import (
	"encoding/json"
	"net/http"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// maxNotice is well over the size of a shutdown notice, and well within any window.
const maxNotice = 512

// MayBeShutdownNotice reports whether a response's body is worth waiting for, to
// give it to [IsShutdownNotice]. Other answers of 503 have the same head.
func MayBeShutdownNotice(response *stream.Head) bool {
	return response.Status == http.StatusServiceUnavailable && response.Length > 0 && response.Length <= maxNotice &&
		response.Fields.Get("retry-after") != "" && response.Fields.Get("content-type") == "application/json"
}

// IsShutdownNotice recognises what kube-apiserver answers, before any handler has run,
// in the moment between beginning to stop and sending GOAWAY.
func IsShutdownNotice(body []byte) bool {
	var status struct{ Kind, Message string }
	return json.Unmarshal(body, &status) == nil && status.Kind == "Status" && status.Message == "apiserver is shutting down"
}
