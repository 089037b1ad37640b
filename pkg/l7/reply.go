package l7

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// grpcStatus is a gRPC status code, as it is sent.
type grpcStatus string

const (
	grpcDeadlineExceeded  grpcStatus = "4"
	grpcResourceExhausted grpcStatus = "8"
	grpcUnimplemented     grpcStatus = "12"
	grpcUnavailable       grpcStatus = "14"
	grpcUnauthenticated   grpcStatus = "16"
)

// refusal is a response of the proxy's own. It tells the client nothing of the backends.
type refusal struct {
	status int
	grpc   grpcStatus
	text   string
	// passing invites the client to try again, if the request cannot have run.
	passing bool
}

func (r *refusal) Error() string { return r.text }

//nolint:errname // They are responses first, and errors only for the access log.
var (
	noRoute       = &refusal{status: http.StatusNotFound, grpc: grpcUnimplemented, text: "no route matches the request"}
	noCertificate = &refusal{status: http.StatusForbidden, grpc: grpcUnauthenticated, text: "the service now requires a client certificate"}
	noTunnels     = &refusal{status: http.StatusNotImplemented, grpc: grpcUnimplemented, text: "CONNECT is not supported"}
	useTLS        = &refusal{status: http.StatusPermanentRedirect, grpc: grpcUnimplemented, text: "this route needs TLS"}
	noHost        = &refusal{status: http.StatusBadRequest, grpc: grpcUnimplemented, text: "this route needs TLS, and the request names no host"}
	headTooLarge  = &refusal{status: http.StatusRequestHeaderFieldsTooLarge, grpc: grpcResourceExhausted, text: "the headers are too large"}
	noAnswer      = &refusal{status: http.StatusBadGateway, grpc: grpcUnavailable, text: "the backend gave no valid response"}
	tooSlow       = &refusal{status: http.StatusGatewayTimeout, grpc: grpcDeadlineExceeded, text: "no response came in time"}
	overBudget    = &refusal{status: http.StatusServiceUnavailable, grpc: grpcUnavailable, text: "the retry budget is spent"}
	noBackend     = &refusal{status: http.StatusServiceUnavailable, grpc: grpcUnavailable, text: "no backend is ready", passing: true}
	notTaken      = &refusal{status: http.StatusServiceUnavailable, grpc: grpcUnavailable, text: "no backend took the request", passing: true}
)

func unavailable(cause string) *refusal {
	return &refusal{status: http.StatusServiceUnavailable, grpc: grpcUnavailable, text: cause}
}

// reply ends the exchange with a refusal. The cause, if any, goes to the access log.
func (x *exchange) reply(r *refusal, cause error) {
	head, text := r.response(x.head)
	// client-go resends even a POST when it sees this header.
	if r.passing && !x.mayHaveRun {
		head.Fields = append(head.Fields, stream.Field{Name: "retry-after", Value: "1"})
	}
	if r == useTLS {
		head.Fields = append(head.Fields, stream.Field{Name: "location", Value: policy.OverTLS(x.head.Authority, x.head.Target)})
	}
	x.try.abandon(http2.ErrCodeCancel)
	x.commit(r.status)
	x.finish(cmp.Or(cause, error(r)))

	if x.down.Headers(head, text == ""); text != "" {
		x.down.Data([]byte(text), true)
	}
	if !x.body.ended {
		x.down.Reset(stream.Failure{Code: http2.ErrCodeNo})
	}
}

func (r *refusal) response(request *stream.Head) (head *stream.Head, text string) {
	if isGRPC(request) {
		return &stream.Head{Status: http.StatusOK, Length: stream.UnknownLength, Fields: stream.Fields{
			{Name: "content-type", Value: "application/grpc"},
			{Name: "grpc-status", Value: string(r.grpc)},
			{Name: "grpc-message", Value: grpcMessage("lbd: " + r.text)},
		}}, ""
	}
	text = "lbd: " + r.text + "\n"
	head = &stream.Head{Status: r.status, Length: int64(len(text)), Fields: stream.Fields{
		{Name: "content-type", Value: "text/plain; charset=utf-8"},
		{Name: "content-length", Value: strconv.Itoa(len(text))},
	}}
	if request.Method == http.MethodHead {
		return head, ""
	}
	return head, text
}

// grpcMessage encodes text as gRPC asks, which also makes it safe in a header.
func grpcMessage(text string) string { return strings.ReplaceAll(url.PathEscape(text), "%20", " ") }

func isGRPC(request *stream.Head) bool {
	rest, ok := strings.CutPrefix(request.Fields.Get("content-type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}
