package l7_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7"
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
	eventually(t, "the sender stalled", func() bool {
		before := e.Load()
		time.Sleep(100 * time.Millisecond)
		return before > 0 && e.Load() == before
	})
}

func (r *rig) held() int {
	queued, kept := r.Held()
	return queued + kept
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

func TestAStalledUploadStallsOnlyItself(t *testing.T) {
	body := pattern(2 << 20)
	// net/http's server lets one unread body fill the connection's window, so this one is scripted.
	backend := frametest.Listen(t)
	for _, front := range cleartext {
		r := start(t, front, h2.pool("p", backend.Address), oneWorker)
		var source endless
		go fetch(r.client, r.request(http.MethodPost, "/stalled", &source))
		server := backend.Peer()
		must(t, server.WriteWindowUpdate(0, wideOpen.Val))
		source.stalls(t)
		between(t, "bytes held", r.held(), 1, 1<<20)
		server.Sync()

		result := make(chan answer, 1)
		go func() { result <- r.post("/", body) }()
		f := server.Want(http2.FrameHeaders, 3)
		must(t, server.WriteWindowUpdate(3, wideOpen.Val))
		var got []byte
		for !f.End {
			f = server.Want(http2.FrameData, 3)
			got = append(got, f.Data...)
		}
		equal(t, "the other upload is whole", string(got) == body, true)
		server.Head(3, true, ":status", "200")
		(<-result).want(t, 200, "")
	}
}

func TestStreamsStalledOnAZeroWindowAreShed(t *testing.T) {
	const streams = 2000
	chunk := make([]byte, 100<<10)
	r := start(t, h2, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = w.Write(chunk)
		}
		echo(w, r)
	})), oneWorker, func(r *rig) { r.service.Limits.Streams = streams })

	hoarder := r.dial(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	for i := range uint32(streams) {
		hoarder.Get(2*i+1, "/")
	}
	f := hoarder.Next()
	for f.Type == http2.FrameHeaders {
		f = hoarder.Next()
	}
	equal(t, "the first reset", f.Code, http2.ErrCodeEnhanceYourCalm)
	body := pattern(2 << 20)
	r.post("/", body).want(t, 200, body)
	queued, _ := r.Held()
	between(t, "bytes queued", queued, l7.MaxQueued/2, l7.MaxQueued)
}

func TestBodiesAreKeptUnderATotalCap(t *testing.T) {
	const uploads = 40
	var read atomic.Int64
	release := make(chan struct{})
	r := start(t, h1, h1.pool("p", h1.serve(t, func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		read.Add(n)
		<-release
	})), oneWorker)

	body, results := pattern(3<<20), make(chan answer, uploads)
	for range uploads {
		go func() { results <- r.post("/", body) }()
	}
	eventually(t, "all were uploaded", func() bool { return read.Load() == uploads*int64(len(body)) })
	_, kept := r.Held()
	close(release)
	between(t, "bytes kept", kept, len(body), l7.MaxKept)
	for range uploads {
		(<-results).want(t, 200, "")
	}
}
