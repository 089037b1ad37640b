package h2

import (
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

type indifferent struct{}

func (indifferent) Ready(stream.Upstream)         {}
func (indifferent) Closed(stream.Upstream, error) {}

// watched is a client whose first request has been answered, on a fake clock.
type watched struct {
	*Client
	backend *frametest.Peer
	began   time.Time
}

func withClient(t *testing.T, endStream bool, test func(t *testing.T, w watched)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		l, w := loop.New(loop.NewBudget(1<<20)), watched{began: time.Now()}
		l.Do(func() { w.Client = NewClient(l, adopt(t, l, near), indifferent{}, "http", "backend") })
		defer l.Wait()
		defer far.Close()
		w.backend = frametest.Answer(t, far)
		w.backend.Patience = 48 * time.Hour
		w.backend.Sync()
		w.request()
		time.Sleep(time.Millisecond)
		w.backend.Head(1, endStream, ":status", "200")
		test(t, w)
	})
}

func (w watched) request() {
	w.loop.Do(func() { _, _ = w.Open(stream.Nobody, &stream.Head{Method: "GET", Target: "/"}, true) })
	w.backend.Next()
}

func (w watched) available() (yes bool) {
	w.loop.Do(func() { yes = w.Available() })
	return yes
}

func TestAQuietStreamLastsAndIsPingedPolitely(t *testing.T) {
	withClient(t, false, func(t *testing.T, w watched) {
		var pings []time.Duration
		for time.Since(w.began) < 24*time.Hour {
			w.backend.Pong(w.backend.Want(http2.FramePing, 0))
			pings = append(pings, time.Since(w.began).Truncate(10*time.Second))
		}
		if want := []time.Duration{30 * time.Second, 340 * time.Second, 650 * time.Second, 960 * time.Second}; !slices.Equal(pings[:4], want) {
			t.Errorf("the first PINGs came at %v, want %v", pings[:4], want)
		}
	})
}

func TestAnIdleConnectionIsClosedAndNeverPinged(t *testing.T) {
	withClient(t, true, func(t *testing.T, w watched) {
		w.backend.Want(http2.FrameGoAway, 0)
		if idle := time.Since(w.began).Truncate(time.Second); idle != stream.UpstreamIdleTimeout {
			t.Errorf("closed after %v", idle)
		}
	})
}

func TestASilentConnectionIsDoubtedAndThenClosed(t *testing.T) {
	withClient(t, true, func(t *testing.T, w watched) {
		for _, answers := range []bool{true, false} {
			time.Sleep(time.Second)
			asked := time.Now()
			w.request()
			ping := w.backend.Want(http2.FramePing, 0)
			time.Sleep(time.Second)
			if w.available() {
				t.Errorf("it takes requests after %v of silence", time.Since(asked))
			}
			if answers {
				w.backend.Pong(ping)
			} else if w.backend.Want(frametest.Closed, 0); time.Since(asked) > 11*time.Second {
				t.Errorf("closed only after %v", time.Since(asked))
			}
			if synctest.Wait(); w.available() != answers {
				t.Errorf("available is %t", !answers)
			}
		}
	})
}

// grpc-java's KeepAliveEnforcer hangs up at the third early PING since it last wrote a message.
// It counts one that it reads just after a message, although that left here before the message came.
func TestAPingThatCrossesAMessageCountsAfterIt(t *testing.T) {
	withClient(t, false, func(t *testing.T, w watched) {
		time.Sleep(time.Second)
		w.request()
		crossing := w.backend.Want(http2.FramePing, 0)
		w.backend.Body(1, false, []byte("message"))
		w.backend.Pong(crossing)

		time.Sleep(time.Second)
		w.request()
		w.backend.Pong(w.backend.Want(http2.FramePing, 0))
		second := time.Now()

		time.Sleep(time.Second)
		w.request()
		if w.backend.Want(http2.FramePing, 0); time.Since(second) < 5*time.Minute {
			t.Errorf("a third PING came after %v", time.Since(second))
		}
	})
}
