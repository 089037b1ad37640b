package h1

import (
	"bufio"
	"net/http"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// These write what a codec has already checked. Request.Write would re-encode the
// target, reorder the fields and add some of its own. A bufio.Writer reports its
// first error again at Flush.

func writeLine(w *bufio.Writer, parts ...string) {
	for _, part := range parts {
		_, _ = w.WriteString(part)
	}
	_, _ = w.WriteString("\r\n")
}

func writeField(w *bufio.Writer, field stream.Field) {
	writeLine(w, http.CanonicalHeaderKey(field.Name), ": ", field.Value)
}

func writeUpgrade(w *bufio.Writer, protocols string) {
	writeLine(w, "Connection: Upgrade")
	writeLine(w, "Upgrade: ", protocols)
}

func writeRequestHead(w *bufio.Writer, head *stream.Head, host string, chunked bool) {
	writeLine(w, head.Method, " ", head.Target, " HTTP/1.1")
	writeLine(w, "Host: ", host)
	var cookies []string
	for _, field := range head.Fields {
		switch {
		case field.Name == "cookie":
			cookies = append(cookies, field.Value) // HTTP/2 may split the one line
		case field.Name == "content-length" && chunked:
		case field.Name == "te":
			writeLine(w, "Connection: TE")
			writeField(w, field)
		default:
			writeField(w, field)
		}
	}
	if cookies != nil {
		writeLine(w, "Cookie: ", strings.Join(cookies, "; "))
	}
	if chunked {
		writeLine(w, "Transfer-Encoding: chunked")
	}
	if head.Upgrade != "" {
		writeUpgrade(w, head.Upgrade)
	}
	writeLine(w)
}

func writeTrailers(w *bufio.Writer, trailers stream.Fields) {
	for _, field := range trailers {
		if allowedTrailer(field) {
			writeField(w, field)
		}
	}
	writeLine(w)
}

func writeSwitch(w *bufio.Writer, head *stream.Head) error {
	writeLine(w, "HTTP/1.1 101 Switching Protocols")
	for _, field := range head.Fields {
		writeField(w, field)
	}
	writeUpgrade(w, head.Upgrade)
	writeLine(w)
	return w.Flush()
}
