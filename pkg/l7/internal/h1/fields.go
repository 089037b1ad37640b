package h1

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// fieldsOf converts what net/http has parsed, less the hop-by-hop fields. The
// order of the names is lost by then, so they are sorted. announced holds the
// names that the Trailer header had.
func fieldsOf(header, announced http.Header) stream.Fields {
	fields := make(stream.Fields, 0, len(header)+stream.SpareFields)
	nominated := map[string]bool{}
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(strings.ToLower(list), ",") {
			nominated[strings.Trim(name, " \t")] = true
		}
	}
	// A sender must not be able to remove the length that its own body is read by.
	delete(nominated, "content-length")

	for _, key := range slices.Sorted(maps.Keys(header)) {
		name := strings.ToLower(key)
		if nominated[name] || stream.IsHopByHop(name) || !httpguts.ValidHeaderFieldName(name) {
			continue
		}
		for _, value := range header[key] {
			fields = append(fields, stream.Field{Name: name, Value: value})
		}
	}
	if len(announced) > 0 {
		fields = append(fields, stream.Field{Name: "trailer", Value: strings.Join(slices.Sorted(maps.Keys(announced)), ", ")})
	}
	return fields
}

// lengthOf reads a content-length that net/http has checked.
func lengthOf(fields stream.Fields) int64 {
	length, err := strconv.ParseInt(fields.Get("content-length"), 10, 64)
	if err != nil {
		return stream.UnknownLength
	}
	return length
}

// upgradeOf returns the protocols that a message asks to switch to. It never
// names h2c or TLS: requests in such a tunnel would pass no route and no check.
func upgradeOf(header http.Header) string {
	if !httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") {
		return ""
	}
	var protocols []string
	for protocol := range strings.SplitSeq(strings.Join(header["Upgrade"], ","), ",") {
		protocol = strings.TrimSpace(protocol)
		name, _, _ := strings.Cut(strings.ToLower(protocol), "/")
		if !slices.Contains([]string{"", "h2c", "h2", "http", "tls"}, name) {
			protocols = append(protocols, protocol)
		}
	}
	return strings.Join(protocols, ", ")
}

// accepts reports whether a final response leaves the rest of its request wanted.
func accepts(response *stream.Head) bool { return response.Status < http.StatusMultipleChoices }

// allowedTrailer is false for those that a reader could take for framing.
func allowedTrailer(field stream.Field) bool {
	return field.Name != "content-length" && field.Name != "trailer" && field.Name != "host"
}
