package l7_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// curl and Node.js take a reset with NO_ERROR for the end of a response.
func TestAResetInTheMiddleOfAResponseNamesAnError(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).caller()
	id := client.send("/video")
	server := backend.Peer()
	server.Message(id)
	server.Head(id, false, ":status", "200")
	client.Want(http2.FrameHeaders, id)
	must(t, server.WriteRSTStream(id, http2.ErrCodeNo))
	client.WantReset(id, http2.ErrCodeInternal)
}

// An HTTP/1.0 body of unknown length ends with its connection, so only a TCP reset says that it was cut.
func TestAnHTTP10ResponseEndsCleanlyOnlyIfItIsWhole(t *testing.T) {
	r := start(t, h1, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/whole" {
			_ = http.NewResponseController(w).Flush()
			_, _ = io.WriteString(w, filler)
			return
		}
		stalledJSON("")(w, r)
	})))
	whole, err := io.ReadAll(r.dialRaw("GET /whole HTTP/1.0\r\n\r\n"))
	must(t, err)
	equal(t, "the body is whole", strings.HasSuffix(string(whole), filler), true)

	client := r.dialRaw("GET /video HTTP/1.0\r\n\r\n")
	readHead(t, client)
	r.stopNow()
	if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the body ended with %v, want a reset", err)
	}
}
