package l7_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// endless gives zeros, and counts them.
type endless struct{ atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	clear(p)
	e.Add(int64(len(p)))
	return len(p), nil
}

// stalls returns once some has been read, and then none for a while.
func (e *endless) stalls(t *testing.T) {
	t.Helper()
	eventually.True(t, frametest.Patience, "the sender stalled", func() bool {
		before := e.Load()
		time.Sleep(100 * time.Millisecond)
		return before > 0 && e.Load() == before
	})
}

func (r *rig) held() int {
	charged, kept := r.Held()
	return charged + kept
}

func TestASlowReaderStallsOnlyItself(t *testing.T) {
	body := pattern(2 << 20)
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		var source endless
		r := start(t, front, back.pool("p", back.serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				_, _ = io.Copy(w, &source)
			}
			echo(w, r)
		})), oneWorker)
		slow, err := r.client.Get(front.url(r.address))
		must(t, err)
		defer slow.Body.Close()
		source.stalls(t)

		r.post("/", body).want(t, 200, body)
		fetch(front.client(t), r.request(http.MethodPost, "/", strings.NewReader(body))).want(t, 200, body)
		between(t, "bytes held", r.held(), 0, 1<<20)
		_, err = io.CopyN(io.Discard, slow.Body, source.Load()+1<<20)
		must(t, err)
	})
}

func TestAClientThatDoesNotReadItsSocketStallsOnlyItself(t *testing.T) {
	var source endless
	r := start(t, h2, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.Copy(w, &source)
		}
		echo(w, r)
	})), oneWorker)
	deaf := r.dial(wideOpen)
	must(t, deaf.WriteWindowUpdate(0, wideOpen.Val))
	deaf.Get(1, "/")
	source.stalls(t)
	r.post("/", "served").want(t, 200, "served")
	between(t, "bytes held", r.held(), 1, 1<<20)
}

// net/http's server credits the connection's window only as a handler reads.
func TestAStalledUploadStallsOnlyItself(t *testing.T) {
	body := pattern(2 << 20)
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		var began atomic.Bool
		r := start(t, front, back.pool("p", back.serve(t, func(w http.ResponseWriter, r *http.Request) {
			if began.Store(true); r.URL.Path == "/stalled" {
				<-t.Context().Done()
				return
			}
			echo(w, r)
		})), oneWorker)
		earlier, upload := io.Pipe()
		result := make(chan answer, 1)
		go func() { result <- fetch(r.client, r.request(http.MethodPost, "/", earlier)) }()
		eventually.True(t, frametest.Patience, "the earlier request began", began.Load)

		// The first takes what it can, and the others would be enough to take the rest.
		for _, uploads := range []int{1, 10} {
			var source endless
			for range uploads {
				go fetch(r.client, r.request(http.MethodPost, "/stalled", &source))
			}
			source.stalls(t)
			between(t, "bytes held", r.held(), 1, uploads*6<<20)
		}

		r.post("/", body).want(t, 200, body)
		go func() {
			_, _ = io.WriteString(upload, body)
			upload.Close()
		}()
		(<-result).want(t, 200, body)
	})
}
