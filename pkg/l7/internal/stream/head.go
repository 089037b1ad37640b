package stream

import (
	"net/http"
	"slices"

	"golang.org/x/net/http2/hpack"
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
