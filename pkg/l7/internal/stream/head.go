package stream

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// UnknownLength is the [Head.Length] of a message without a content-length.
const UnknownLength = -1

// Head is the start of a request or a response. The codec that makes one has
// checked that it is safe to send in either protocol.
type Head struct {
	// Method, Authority and Target belong to a request, and Status to a response.
	Method, Authority, Target string
	Status                    int
	// Upgrade names the protocols that a request asks for, or that a 101 switches
	// to. Data then carries that protocol's bytes.
	Upgrade string
	// Fields has no hop-by-hop field but "te: trailers".
	Fields Fields
	// Length repeats the content-length field.
	Length int64
	// Framed means that trailers may follow although Length is known, as in HTTP/2.
	Framed bool
	// Account is charged for the part of a request's body that waits for the backend.
	Account *loop.Account
}

// Clone returns a copy with fields of its own.
func (h *Head) Clone() *Head {
	clone := *h
	clone.Fields = slices.Clone(h.Fields)
	return &clone
}

// Interim reports whether another head follows this response.
func (h *Head) Interim() bool {
	return h.Status >= 100 && h.Status < 200 && h.Status != http.StatusSwitchingProtocols
}

// Field is a header or a trailer. Its name is in lower case.
type Field = hpack.HeaderField

// Fields keeps the order in which they came.
type Fields []Field

// SpareFields is how many fields the core adds to a request.
const SpareFields = 3

// Get returns the first value under a name, or "".
func (fields Fields) Get(name string) string {
	for _, f := range fields {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

// Take removes the fields of a name, and returns their values as one list.
func (fields *Fields) Take(name string) string {
	var values []string
	*fields = slices.DeleteFunc(*fields, func(f Field) bool {
		if f.Name == name && f.Value != "" {
			values = append(values, f.Value)
		}
		return f.Name == name
	})
	return strings.Join(values, ", ")
}

// AuthenticateConnection reports whether the fields ask for or give credentials in a scheme that
// signs in the connection and not the request (RFC 4559).
func (fields Fields) AuthenticateConnection() bool {
	for _, f := range fields {
		switch f.Name {
		case "authorization", "proxy-authorization", "www-authenticate", "proxy-authenticate":
		default:
			continue
		}
		for item := range strings.SplitSeq(f.Value, ",") {
			item = strings.TrimSpace(item)
			for _, scheme := range [...]string{"ntlm", "nego", "kerberos"} { // "nego" covers Negotiate and Nego2
				if len(item) >= len(scheme) && strings.EqualFold(item[:len(scheme)], scheme) {
					return true
				}
			}
		}
	}
	return false
}

// Size is as HTTP/2 counts it: 32 bytes for each field beside its text.
func (fields Fields) Size() int {
	size := 0
	for _, f := range fields {
		size += int(f.Size())
	}
	return size
}

// IsHopByHop reports whether a field concerns only one HTTP/1.1 connection.
func IsHopByHop(name string) bool {
	switch name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "te":
		return true
	}
	return false
}
