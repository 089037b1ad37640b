package peer

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
)

// Reason says why a connection was rejected.
type Reason string

// The reasons for rejecting a connection.
const (
	ReasonKey     Reason = "key"
	ReasonVersion Reason = "version"
	// ReasonMalformed covers data that was replayed or altered, or that belongs to another protocol.
	ReasonMalformed Reason = "malformed"
)

// rejectedError ends a connection because of what the other end sent.
type rejectedError struct {
	reason Reason
	text   string
}

func (e *rejectedError) Error() string { return e.text }

var (
	errKey     = &rejectedError{ReasonKey, "it has another key; give every node the same node.sync.keyFile"}
	errVersion = &rejectedError{ReasonVersion, "it does not speak " + strings.Join(versions, " or ") + "; run the same release of lbd on every node"}

	errNoProtocol = malformed("TLS without lbd-sync")

	errSilent = fmt.Errorf("it was silent for %v; check that node and the network to it", peerTimeout)
	errClosed = errors.New("it closed the connection; check that lbd runs there")
)

func malformed(format string, args ...any) error {
	return &rejectedError{ReasonMalformed, "it sent what lbd cannot accept (" + fmt.Sprintf(format, args...) +
		"); check that it is lbd's node.sync, and that nothing on the way alters the stream"}
}

// The alerts bad_certificate and no_application_protocol of RFC 8446, section 6.
const (
	errAlertCertificate = tls.AlertError(42)
	errAlertProtocol    = tls.AlertError(120)
)

// explain turns an error of a TLS connection into a message for the operator, and into a
// rejectedError if the other end is at fault. A stream that ends within a frame is not rejected,
// since that happens when a node dies.
func explain(err error) error {
	if rejected, ok := errors.AsType[*rejectedError](err); ok {
		return rejected
	}
	op, ok := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.ErrClosedPipe):
		return errClosed
	case ok && (op.Op == "read" || op.Op == "write"):
		return fmt.Errorf("the connection broke (%w); check that node and the network to it", op.Err)
	// crypto/tls wraps a received alert in an unexported type, so only its text can be compared.
	case ok && op.Err.Error() == errAlertCertificate.Error():
		return errKey
	case ok && op.Err.Error() == errAlertProtocol.Error():
		return errVersion
	}
	return malformed("%v", err)
}

// countRejection counts err if it is a rejection, and returns its reason or "".
func (n *Node) countRejection(err error) Reason {
	rejected, ok := errors.AsType[*rejectedError](err)
	if !ok {
		return ""
	}
	n.counters.Rejected[rejected.reason].Add(1)
	return rejected.reason
}
