package l7_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

func TestFloodsEndOnlyTheirOwnConnection(t *testing.T) {
	const frames = 3000
	for name, send := range map[string]func(p *frametest.Peer, id uint32){
		"resets that the client sends": func(p *frametest.Peer, id uint32) {
			p.Get(id, "/hang")
			_ = p.WriteRSTStream(id, http2.ErrCodeCancel)
		},
		"resets that it provokes": func(p *frametest.Peer, id uint32) {
			p.Get(id, "/hang")
			_ = p.WriteWindowUpdate(id, 0)
		},
		"streams beyond the limit": func(p *frametest.Peer, id uint32) { p.Get(id, "/hang") },
		"malformed requests":       func(p *frametest.Peer, id uint32) { p.Get(id, "/", "Upper", "case") },
		"CONTINUATION": func(p *frametest.Peer, id uint32) {
			if id == 1 {
				_ = p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: p.Block(frametest.Request("GET", "/")...)})
			}
			_ = p.WriteContinuation(1, false, nil)
		},
		"empty DATA": func(p *frametest.Peer, id uint32) {
			if id == 1 {
				p.Post(1, "/hang")
			}
			_ = p.WriteData(1, false, nil)
		},
		"PING":     func(p *frametest.Peer, _ uint32) { _ = p.WritePing(false, [8]byte{}) },
		"SETTINGS": func(p *frametest.Peer, _ uint32) { _ = p.WriteSettings() },
		"PRIORITY": func(p *frametest.Peer, id uint32) { _ = p.WritePriority(id, http2.PriorityParam{}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, h2, holdingPool(t, h2, 1), oneWorker)
			other, flooder := r.caller(), r.dial()
			other.watch()
			for i := range uint32(frames) {
				if send(flooder, 2*i+1); i%1000 == 100 {
					equal(t, "the other client's status", other.get("/").Get(":status"), "200")
				}
			}
			f := flooder.Next()
			for f.Type != http2.FrameGoAway && f.Type != frametest.Closed {
				f = flooder.Next()
			}
			equal(t, "the flooder's GOAWAY", f.Code, http2.ErrCodeEnhanceYourCalm)
			// Until its last GOAWAY, a stream may still be refused.
			for f.Type == http2.FrameGoAway || f.Type == http2.FramePing || f.Type == http2.FrameRSTStream {
				f = flooder.Next()
			}
			equal(t, "what follows", f.Type, frametest.Closed)
			equal(t, "frames for the other client", len(other.Sync()), 0)
			equal(t, "open requests", r.open(), 1)
		})
	}
}

func TestAStreamBeyondTheLimitIsRefused(t *testing.T) {
	client := start(t, h2, holdingPool(t, h2, 1), func(r *rig) { r.service.Limits.Streams = 2 }).caller()
	client.watch()
	second := client.watch().Stream
	client.WantReset(client.send("/"), http2.ErrCodeRefusedStream)
	must(t, client.WriteRSTStream(second, http2.ErrCodeCancel))
	equal(t, "status", client.get("/").Get(":status"), "200")
}

func repeated(n int, name, value string) (pairs []string) {
	for range n {
		pairs = append(pairs, name, value)
	}
	return pairs
}

func TestHeaderLimits(t *testing.T) {
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		r := start(t, front, back.pool("p", back.serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, len(r.Header["Impersonate-Group"]))
		})))
		r.get("/", repeated(5000, "Impersonate-Group", "system:some-group")...).want(t, 200, "5000")
	})

	r := start(t, h2, namedPool(t, "p", 1), func(r *rig) { r.service.Limits.HeaderBytes = 8 << 10 })
	client := r.dial()
	for i, pairs := range [][]string{
		{"long", strings.Repeat("x", 9<<10)},
		repeated(300, "a", ""),
		repeated(10_000, "indexed", strings.Repeat("x", 3<<10)), // 30 MB in 13 kB
	} {
		client.Get(uint32(4*i+1), "/", pairs...)
		client.WantStatus(uint32(4*i+1), "431")
		client.Get(uint32(4*i+3), "/")
		client.WantStatus(uint32(4*i+3), "200")
	}
	for _, lines := range []string{"Long: " + strings.Repeat("x", 20<<10) + "\r\n", strings.Repeat("A:\r\n", 300)} {
		equal(t, "HTTP/1.1", readHead(t, r.dialRaw("GET / HTTP/1.1\r\nHost: a\r\n"+lines+"\r\n"))[:12], "HTTP/1.1 431")
	}
	equal(t, "refusals counted", r.Stats().Requests[0].Responses[0], l7.ResponseStats{Code: 431, Count: 5})
}

func TestAHeadTooLargeForTheBackendIsNotSent(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).dial()
	client.Get(1, "/", "long", strings.Repeat("x", 2000))
	client.Get(3, "/small")
	equal(t, "the first request sent", backend.Peer(http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000}).Message(1).Get(":path"), "/small")
	client.WantStatus(1, "431")
}

func TestNothingMalformedReachesAnHTTP1Backend(t *testing.T) {
	var whole atomic.Int64
	r := start(t, h2, h1.pool("p", h1.serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			whole.Add(1)
		}
	})))
	post := func(pairs ...string) []string { return frametest.Request("POST", "/", pairs...) }
	client, id := r.dial(), uint32(1)
	for _, head := range [][]string{
		post("a", "1\r\nb: 2"), post("a", "1\nb: 2"), post("a", "1\x00"), post("a\r\nb", "1"), post("a b", "1"), post("a:", "1"), post("", "1"),
		post("connection", "close"), post("keep-alive", "1"), post("proxy-connection", "close"), post("upgrade", "h2c"),
		post("transfer-encoding", "chunked"), post("te", "gzip"), post("host", "other"),
		post("content-length", "3"), post("content-length", "5"), post("content-length", "+4"), post("content-length", "4", "content-length", "5"),
		frametest.Request("POST / HTTP/1.1\r\nA:", "/"), frametest.Request("POST", "/ HTTP/1.1\r\nA: b"), frametest.Request("POST", "http://other/"),
		{":method", "POST", ":scheme", "http", ":authority", "a\r\nb: c", ":path", "/"},
	} {
		client.Head(id, false, head...)
		client.Body(id, true, []byte("four"))
		client.WantReset(id, http2.ErrCodeProtocol)
		id += 2
	}
	client.Head(id, false, post("content-length", "4")...)
	client.Body(id, true, []byte("four"))
	client.WantStatus(id, "200")

	for _, lines := range []string{"Content-Length: 4\r\nContent-Length: 5\r\n", "Transfer-Encoding: gzip\r\n", "Content-Length : 4\r\n", "A: 1\x00\r\n"} {
		if status := readHead(t, r.dialRaw("POST / HTTP/1.1\r\nHost: a\r\n"+lines+"\r\nfour"))[9:12]; status != "400" && status != "501" {
			t.Errorf("%q got %s", lines, status)
		}
	}
	equal(t, "CONNECT", readHead(t, r.dialRaw("CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n"))[9:12], "501")
	equal(t, "requests that the backend saw whole", whole.Load(), 1)
}

func TestAMalformedResponseBecomes502(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).caller()
	id := client.send("/")
	server := backend.Peer()
	for _, head := range [][]string{{":status", "2000"}, {"a", "1"}, {":status", "200", "a", "1\r\nb: 2"}, {":status", "200", "content-length", "1"}} {
		server.Message(id)
		server.Head(id, true, head...)
		server.WantReset(id, http2.ErrCodeProtocol)
		client.WantStatus(id, "502")
		id = client.send("/")
	}
}

func TestAClientThatCancelsTooMuchKeepsItsOpenStreams(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1), func(r *rig) { r.service.Limits.Streams = 10 })
	client := r.caller()
	client.watch()
	var frames []frametest.Frame
	for len(frames) == 0 {
		must(t, client.WriteRSTStream(client.send("/hang"), http2.ErrCodeCancel))
		frames = client.Sync()
	}
	equal(t, "frame", frames[0].Type, http2.FrameGoAway)
	equal(t, "code", frames[0].Code, http2.ErrCodeEnhanceYourCalm)
	// gRPC clients fail a call that two connections in a row have left unprocessed.
	equal(t, "the last stream at first", frames[0].Stream, 1<<31-1)
	equal(t, "a request that raced the GOAWAY", client.get("/").Get(":status"), "200")
	client.Pong(frames[1])
	client.Want(http2.FrameGoAway, client.next-2)
	equal(t, "frames since", len(client.Sync()), 0)
	equal(t, "open requests", r.open(), 1)
	eventually.True(t, frametest.Patience, "the log says why", func() bool { return strings.Contains(r.log.String(), "too many streams were reset") })
}

func TestUnansweredHeadsAreBounded(t *testing.T) {
	client := start(t, h2, holdingPool(t, h2, 1)).dial()
	megabyte := repeated(330, "indexed", strings.Repeat("x", 3000))
	for id := uint32(1); id <= 19; id += 2 {
		client.Get(id, "/hang", megabyte...)
	}
	client.WantReset(19, http2.ErrCodeRefusedStream)
}

func TestInterimResponsesAreBounded(t *testing.T) {
	client := start(t, h2, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for range 100 {
			w.WriteHeader(http.StatusProcessing)
		}
	}))).dial()
	client.Get(1, "/")
	interims := 0
	for client.Want(http2.FrameHeaders, 1).Get(":status") == "102" {
		interims++
	}
	equal(t, "interim responses", interims, 16)
}

func TestAClientThatNeverFinishesItsGreetingOrAHeadIsClosed(t *testing.T) {
	const (
		greeted      = http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
		openHeaders  = "\x00\x00\x01\x01\x00\x00\x00\x00\x01\x82"
		continuation = "\x00\x00\x01\x09\x00\x00\x00\x00\x01\x86"
		request      = "GET / HTTP/1.1\r\nHost: a\r\n"
	)
	for _, greeting := range []string{
		"", "PRI", http2.ClientPreface, request, request + "\r\n" + request,
		greeted + openHeaders, greeted + openHeaders + continuation, greeted + openHeaders[:2], greeted + openHeaders[:9],
	} {
		synctest.Test(t, func(t *testing.T) {
			proxy := l7.New(l7.Options{})
			defer proxy.Close()
			must(t, proxy.Apply(l7.Config{Services: []l7.Service{{Name: "web"}}}))
			client, conn := net.Pipe()
			go func() {
				go func() { _, _ = io.Copy(io.Discard, client) }()
				_, _ = io.WriteString(client, greeting)
			}()
			began := time.Now()
			proxy.Serve("web", conn)
			equal(t, fmt.Sprintf("the time taken over %q", greeting), time.Since(began), 30*time.Second)
		})
	}
}

func TestAHeadThatEndsInTimeLeavesNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := l7.New(l7.Options{})
		defer proxy.Close()
		must(t, proxy.Apply(l7.Config{Services: []l7.Service{{Name: "web"}}}))
		far, conn := net.Pipe()
		defer far.Close()
		go proxy.Serve("web", conn)
		_, _ = io.WriteString(far, http2.ClientPreface)
		client := frametest.New(t, far)
		must(t, client.WriteSettings())
		for id := uint32(1); id < 9; id += 2 {
			must(t, client.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: client.Block(frametest.Request("GET", "/")...), EndStream: true}))
			time.Sleep(20 * time.Second)
			must(t, far.SetDeadline(time.Time{}))
			must(t, client.WriteContinuation(id, true, nil))
			client.WantStatus(id, "404")
		}
	})
}

// Comparing each name with the whole of Connection would take minutes here, and so outlast the connection's deadline.
func TestALongConnectionHeaderWithManyFields(t *testing.T) {
	const fields = 80_000
	r := start(t, h1, h1.pool("p", h1.serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Kept", fmt.Sprint(len(r.Header["F0"]), len(r.Header["F1"])))
	})), func(r *rig) { r.service.Limits.HeaderBytes = 8 << 20 })
	var names, lines strings.Builder
	for i := range fields {
		fmt.Fprintf(&lines, "f%d: 1\r\n", i)
		fmt.Fprintf(&names, "F%d ,", 2*i+1)
	}
	head := readHead(t, r.dialRaw("GET / HTTP/1.1\r\nHost: a\r\nConnection: "+names.String()+"\r\n"+lines.String()+"\r\n"))
	equal(t, head, strings.Contains(head, "Kept: 1 0"), true)
}
