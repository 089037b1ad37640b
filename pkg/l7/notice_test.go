package l7_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

func statusSaying(message string) string {
	return fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":%q,"reason":"ServiceUnavailable","code":503}`+"\n", message)
}

var shutdownNotice = statusSaying("apiserver is shutting down")

// unavailable answers 503 as kube-apiserver does, but in two pieces.
func unavailable(body string, seen *atomic.Int64) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		seen.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path != "/application" {
			w.Header().Set("Audit-Id", "1")
		}
		w.Header().Set("Retry-After", "1")
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, body[:20])
		_ = http.NewResponseController(w).Flush()
		_, _ = io.WriteString(w, body[20:])
		if r.URL.Path == "/trailers" {
			w.Header().Set(http.TrailerPrefix+"Why", "because")
		}
	}
}

func TestAStoppingAPIServersNoticeIsResent(t *testing.T) {
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		var seen atomic.Int64
		r := start(t, front, back.pool("p", back.serve(t, unavailable(shutdownNotice, &seen)), back.serve(t, echo)))
		body := pattern(100_000)
		for seen.Load() < 3 {
			r.post("/", body).want(t, http.StatusOK, body)
		}
		equal(t, "second tries", r.Stats().Pools[0], l7.PoolStats{Name: "p", Resent: 3})
	})
}

func TestAnyOther503PassesUntouched(t *testing.T) {
	for name, c := range map[string]struct {
		target, answer string
		replayBytes    int
		tries          int64
	}{
		"another message":         {"/", statusSaying("webhook: apiserver is shutting down"), 0, 1},
		"not from an apiserver":   {"/application", shutdownNotice, 0, 1},
		"with trailers":           {"/trailers", shutdownNotice, 0, 1},
		"the body was not kept":   {"/", shutdownNotice, -1, 1},
		"no backend is any other": {"/", shutdownNotice, 0, 4},
	} {
		t.Run(name, func(t *testing.T) {
			var seen atomic.Int64
			r := start(t, h2, h2.pool("p", h2.serve(t, unavailable(c.answer, &seen))), func(r *rig) { r.service.Limits.ReplayBytes = c.replayBytes })
			a := r.post(c.target, "body").want(t, http.StatusServiceUnavailable, c.answer)
			equal(t, "Retry-After", a.header.Get("Retry-After"), "1")
			equal(t, "the trailer", a.trailer.Get("Why") != "", c.target == "/trailers")
			equal(t, "tries", seen.Load(), c.tries)
		})
	}
}
