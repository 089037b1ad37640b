package stream

import (
	"errors"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
)

// Handler is the core's side of a client connection.
type Handler interface {
	// Begin returns the Peer for a new request, whose response goes to client.
	Begin(client Peer) Peer
	// Refused tells of a request or a connection that the codec has turned down.
	Refused(status int, cause error)
}

// NoResponse is the status of what was refused with a reset.
const NoResponse = 0

// ErrHeadOverLimit means that a request's head is larger than [Limits] allows.
var ErrHeadOverLimit = errors.New("the headers are too large")

// Downstream is a codec's side of a client connection.
type Downstream interface {
	socket.Receiver
	// GoAway asks the client to take its next requests elsewhere. The connection
	// closes after those that it has sent.
	GoAway()
	// Dismiss is GoAway for a connection that must close even if the client sends
	// no further request, and so cannot be told.
	Dismiss()
	// Close resets every stream.
	Close()
}

// Upstream is a codec's side of a connection to a backend.
type Upstream interface {
	socket.Receiver
	// Available reports whether Open may be called.
	Available() bool
	// Open sends a request's head, and returns the Peer for the rest of it. Its
	// only error is ErrHeadTooLarge.
	Open(peer Peer, head *Head, end bool) (Peer, error)
	// Retire closes the connection once it carries no stream.
	Retire()
	// Close resets every stream.
	Close(cause error)
}

// Owner hears what becomes of an Upstream.
type Owner interface {
	// Ready says that it has become available, for the first time or again.
	Ready(conn Upstream)
	Closed(conn Upstream, cause error)
}

// ErrHeadTooLarge means that the backend has said it takes no such head. Sending
// it anyway could cost others the connection.
var ErrHeadTooLarge = errors.New("the headers are larger than the backend allows")

// Limits bounds what a client may send.
type Limits struct {
	HeaderBytes int
	Streams     int
	// Account is charged for all that the connection holds.
	Account *loop.Account
}

const (
	// GreetingTimeout is how long a client may take over a handshake, a preface, or
	// a request's head.
	GreetingTimeout = 30 * time.Second
	// UpstreamIdleTimeout is how long an unused connection to a backend is kept.
	UpstreamIdleTimeout = 90 * time.Second
	// MaxResponseHeaderBytes bounds a backend's head.
	MaxResponseHeaderBytes = 16 << 20
)
