package h2

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// responder answers each request with a head, and takes its body at once.
type responder struct {
	head *stream.Head
	end  bool
}

func (r responder) Begin(client stream.Peer) stream.Peer {
	client.Headers(r.head, r.end)
	return stream.Nobody
}

func (responder) Refused(int, error) {}

func adopt(t *testing.T, l *loop.Loop, conn net.Conn) *socket.Conn {
	s, err := socket.NewPoller(l).Adopt(conn, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func withServer(t *testing.T, r stream.Handler, test func(t *testing.T, s *Server, client *frametest.Peer)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		l := loop.New(loop.NewBudget(1 << 20))
		var s *Server
		l.Do(func() { s = NewServer(l, adopt(t, l, near), r, stream.Limits{HeaderBytes: 1 << 10, Streams: 1000}) })
		defer l.Wait()
		defer far.Close()
		_, _ = io.WriteString(far, http2.ClientPreface)
		client := frametest.New(t, far)
		_ = client.WriteSettings()
		client.Sync()
		test(t, s, client)
	})
}

func TestAClientThatDoesNotReadIsNotRead(t *testing.T) {
	const requests, size = 500, 10_000
	large := &stream.Head{Status: 200, Fields: stream.Fields{{Name: "large", Value: strings.Repeat("~", size)}}}
	withServer(t, responder{large, true}, func(t *testing.T, s *Server, client *frametest.Peer) {
		go func() {
			for i := range uint32(requests) {
				client.Get(2*i+1, "/")
			}
		}()
		synctest.Wait()
		s.loop.Do(func() {
			if s.socket.Buffered() > congested+2*size {
				t.Errorf("%d bytes wait", s.socket.Buffered())
			}
		})
		for i := range uint32(requests) {
			client.WantStatus(2*i+1, "200")
		}
	})
}

func TestWindowsGrowUnlessMemoryIsShort(t *testing.T) {
	withServer(t, responder{&stream.Head{Status: 200}, false}, func(t *testing.T, s *Server, client *frametest.Peer) {
		window := func(id uint32) (left int) {
			client.Post(id, "/")
			for sent := 0; sent < 2<<20; sent += 1 << 10 {
				client.Body(id, false, make([]byte, 1<<10))
				client.Sync()
				left = initialWindow + client.Credit(id) - sent
			}
			return left
		}
		if left := window(1); left < maxClientWindow/2 || left > maxClientWindow+1<<10 {
			t.Errorf("the window is %d", left)
		}
		s.loop.Do(func() { s.loop.NewAccount(nil).Add(1 << 20) })
		if left := window(3); left > smallWindow+1<<10 {
			t.Errorf("the window is %d while memory is short", left)
		}
	})
}

// refuser answers each request at once, and stops its upload.
type refuser struct{ responder }

func (r refuser) Begin(client stream.Peer) stream.Peer {
	defer client.Reset(stream.Failure{Code: http2.ErrCodeNo})
	return r.responder.Begin(client)
}

func TestARefusedUploadIsResetOnlyAfterItsResponseHasBeenRead(t *testing.T) {
	withServer(t, refuser{responder{&stream.Head{Status: 413}, true}}, func(t *testing.T, _ *Server, client *frametest.Peer) {
		client.Post(1, "/")
		client.WantStatus(1, "413")
		answered := time.Now()
		if client.WantReset(1, http2.ErrCodeNo); time.Since(answered) != resetDelay {
			t.Errorf("the reset came after %v", time.Since(answered))
		}
	})
}

// fateRecorder keeps the fate of its request.
type fateRecorder struct {
	stream.Peer
	fate stream.Fate
}

func (m *fateRecorder) Reset(failure stream.Failure) { m.fate = failure.Fate }

func TestARequestThatIsCalledUnsentNeverLeaves(t *testing.T) {
	withClient(t, true, func(t *testing.T, w watched) {
		// The backend does not read, so the first holds up the writer.
		var first, second fateRecorder
		for _, m := range []*fateRecorder{&first, &second} {
			w.loop.Do(func() { _, _ = w.Open(m, &stream.Head{Method: "POST", Target: "/"}, true) })
			synctest.Wait()
		}
		_ = w.backend.WriteWindowUpdate(0, maxWindow)
		synctest.Wait()
		w.loop.Do(func() {
			if first.fate != stream.MayHaveRun || second.fate != stream.Unsent {
				t.Errorf("the fates are %d and %d", first.fate, second.fate)
			}
		})
		w.backend.Want(http2.FrameHeaders, 3)
		w.backend.Want(frametest.Closed, 0)
	})
}
