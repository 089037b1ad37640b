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
		eventually(t, "the earlier request began", began.Load)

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

func TestStreamsStalledOnAZeroWindowAreShed(t *testing.T) {
	const streams = 4500 // of 16 KiB each
	t.Parallel()
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address), oneWorker, withPool(h2.pool("echo", h2.serve(t, echo))),
		withRoute(l7.Route{Path: "/echo", Pool: "echo"}), func(r *rig) { r.service.Limits.Streams = streams })

	hoarder := r.dial(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	for i := range uint32(streams) {
		hoarder.Get(2*i+1, "/")
	}
	server, chunk := backend.Peer(), make([]byte, 16<<10)
	for i := range uint32(streams) {
		server.Want(http2.FrameHeaders, 2*i+1)
	}
	for i := range uint32(streams) {
		server.Head(2*i+1, false, ":status", "200")
		server.Body(2*i+1, false, chunk)
	}
	body := pattern(2 << 20)
	r.post("/echo", body).want(t, 200, body)

	f := hoarder.Next()
	for f.Type == http2.FrameHeaders {
		f = hoarder.Next()
	}
	equal(t, "the first reset", f.String(), frametest.Frame{Type: http2.FrameRSTStream, Stream: 1, Code: http2.ErrCodeEnhanceYourCalm}.String())
	eventually(t, "the queues are within their cap", func() bool { return r.held() <= l7.MaxQueued })
	eventually(t, "the log says why", func() bool { return strings.Contains(r.log.String(), "the buffers are full") })
}

func TestBodiesWithNoBackendAreNotKeptForEver(t *testing.T) {
	const uploads = 2*l7.MaxKept/(64<<10) + 1
	// The backend never greets.
	client := start(t, h2, h2.pool("p", frametest.Listen(t).Address), func(r *rig) { r.service.Limits.Streams = uploads }).dial()
	chunk := make([]byte, 40<<10)
	for i := range uint32(uploads) {
		client.Post(2*i+1, "/")
		client.Body(2*i+1, false, chunk)
	}
	equal(t, "body", string(client.WantStatus(2*uploads-1, "503").Data), "lbd: the buffers are full\n")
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
