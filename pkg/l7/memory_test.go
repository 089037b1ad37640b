package l7_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// withEcho adds a route for an ordinary client.
func withEcho(t *testing.T) option {
	return func(r *rig) {
		withPool(h2.pool("echo", h2.serve(t, echo)))(r)
		withRoute(l7.Route{Path: "/echo", Pool: "echo"})(r)
	}
}

// expectShedding waits for clients to give way, and checks that an ordinary one is served all the while.
func (r *rig) expectShedding(t *testing.T) {
	t.Helper()
	body := pattern(20 << 10)
	eventually.True(t, frametest.Patience, "the log says why", func() bool {
		r.post("/echo", body).want(t, 200, body)
		return strings.Contains(r.log.String(), "the memory for clients is used up")
	})
	equal(t, "some are counted", r.Stats().Memory.Shed > 0, true)
	eventually.True(t, frametest.Patience, "the rest is within the bound", func() bool { return r.Memory().Bytes <= limit.DefaultClientMemory })
	r.post("/echo", body).want(t, 200, body)
}

func expectClosed(t *testing.T, client *frametest.Peer) {
	t.Helper()
	for f := client.Next(); f.Type != frametest.Closed; {
		f = client.Next()
	}
}

func TestAClientWhoseStreamsStallGivesWay(t *testing.T) {
	const streams = limit.DefaultClientMemory/(16<<10) + 100
	t.Parallel()
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address), oneWorker, withEcho(t), func(r *rig) { r.service.Limits.Streams = streams })

	closedWindow := http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}
	modest, hoarder := r.dial(closedWindow), r.dial(closedWindow)
	for i := range uint32(20) {
		modest.Get(2*i+1, "/")
	}
	server, chunk := backend.Peer(), make([]byte, 16<<10)
	answer := func(requests int) {
		var ids []uint32
		for range requests {
			ids = append(ids, server.Next().Stream)
		}
		for _, id := range ids {
			server.Head(id, false, ":status", "200")
			server.Body(id, false, chunk)
		}
	}
	answer(20)
	for i := range uint32(streams) {
		hoarder.Get(2*i+1, "/")
	}
	answer(streams)

	r.expectShedding(t)
	expectClosed(t, hoarder)
	eventually.True(t, frametest.Patience, "only the modest client's requests are open", func() bool { return r.open() == 20 })
}

func TestBodiesWithNoBackendAreBounded(t *testing.T) {
	const uploads = limit.DefaultClientMemory/(64<<10) + 1
	// The backend never greets.
	r := start(t, h2, h2.pool("p", frametest.Listen(t).Address), withEcho(t), func(r *rig) { r.service.Limits.Streams = uploads })
	client, chunk := r.dial(), make([]byte, 40<<10)
	for i := range uint32(uploads) {
		client.Post(2*i+1, "/")
		client.Body(2*i+1, false, chunk)
	}
	r.expectShedding(t)
	expectClosed(t, client)
}

func TestUnfinishedHTTP1HeadsAreBounded(t *testing.T) {
	var shortLines strings.Builder
	for i := 0; shortLines.Len() < 200<<10; i++ {
		fmt.Fprintf(&shortLines, "%x:\r\n", i)
	}
	for name, lines := range map[string]string{"one long line": "Long: " + strings.Repeat("x", 1_000_000), "short lines": shortLines.String()} {
		t.Run(name, func(t *testing.T) {
			r := start(t, h1, namedPool(t, "p", 1), withEcho(t))
			for range 50 {
				r.dialRaw("GET / HTTP/1.1\r\nHost: a\r\n" + lines)
			}
			r.expectShedding(t)
		})
	}
}

func TestSmallUnfinishedHeadsAreBoundedToo(t *testing.T) {
	const size = 40 << 10
	for front, begin := range map[wire]func(*rig){
		h1: func(r *rig) { r.dialRaw("GET / HTTP/1.1\r\nLong: " + strings.Repeat("x", size)) },
		h2: func(r *rig) {
			client := r.dial()
			_ = client.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: make([]byte, size/3)})
			for range 2 {
				_ = client.WriteContinuation(1, false, make([]byte, size/3)) // It may have been shed.
			}
		},
	} {
		t.Run(front.String(), func(t *testing.T) {
			r := start(t, front, namedPool(t, "p", 1), withEcho(t))
			defer r.UseUp(limit.DefaultClientMemory - 2<<20)()
			for range 100 {
				begin(r)
			}
			r.expectShedding(t)
		})
	}
}

// Each byte refers to an entry of the table, and becomes a field of 40 bytes.
func TestAnUnfinishedHTTP2HeadTakesNoMoreThanWasSent(t *testing.T) {
	r := start(t, h2, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, len(r.Header["A"])) })))
	client := r.dial()
	block := client.Block(frametest.Request("GET", "/", repeated(29_000, "a", "")...)...)
	must(t, client.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block[:15_000], EndStream: true}))
	must(t, client.WriteContinuation(1, false, block[15_000:]))
	eventually.True(t, frametest.Patience, "the head is in", func() bool { return r.held() >= len(block) })
	between(t, "bytes held", r.held(), len(block), 2*len(block))

	must(t, client.WriteContinuation(1, true, nil))
	equal(t, "fields that the backend got", string(client.WantStatus(1, "200").Data), "29000")
	eventually.True(t, frametest.Patience, "nothing is held", func() bool { return r.held() == 0 })
}

func TestHeadsAndTrailersThatWaitForAnAnswerAreBounded(t *testing.T) {
	megabyte := repeated(330, "indexed", strings.Repeat("x", 3000))
	for name, send := range map[string]func(*frametest.Peer, uint32){
		"heads": func(client *frametest.Peer, id uint32) { client.Get(id, "/", megabyte...) },
		"trailers": func(client *frametest.Peer, id uint32) {
			client.Post(id, "/")
			client.Head(id, true, megabyte...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, h2, h2.pool("p", frametest.Listen(t).Address), withEcho(t))
			for range 20 {
				client := r.dial()
				for i := range uint32(7) {
					send(client, 2*i+1)
				}
			}
			r.expectShedding(t)
		})
	}
}

func TestAnUnfinishedHandshakeIsCharged(t *testing.T) {
	r := start(t, h1TLS, namedPool(t, "p", 1))
	const handshake, clientHello, records = 22, 1, 3
	record := append([]byte{handshake, 3, 1, 0x40, 0, clientHello, 0, 0xff, 0xff}, make([]byte, 0x4000-4)...)
	conn := r.dialRaw(string(bytes.Repeat(record, records)))
	eventually.True(t, frametest.Patience, "it counts", func() bool { return r.held() >= records*len(record) })
	must(t, conn.(*net.TCPConn).Close())
	eventually.True(t, frametest.Patience, "it counts no more", func() bool { return r.Memory().Bytes == 0 })
}

// While memory is short, a slow download keeps within its allowance, and so is never shed.
func TestASlowReaderIsGivenLittleWhileMemoryIsShort(t *testing.T) {
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		var source endless
		r := start(t, front, back.pool("p", back.serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, &source) })))
		defer r.UseUp(limit.DefaultClientMemory * 7 / 8)()
		if front == h1 {
			r.dialRaw("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		} else {
			deaf := r.dial(wideOpen)
			must(t, deaf.WriteWindowUpdate(0, wideOpen.Val))
			deaf.Get(1, "/")
		}
		source.stalls(t)
		charged, _ := r.Held()
		between(t, "bytes held", charged, 1, loop.Allowance)
	})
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
	eventually.True(t, frametest.Patience, "all were uploaded", func() bool { return read.Load() == uploads*int64(len(body)) })
	_, kept := r.Held()
	close(release)
	between(t, "bytes kept", kept, len(body), limit.DefaultClientMemory/2+loop.Allowance)
	for range uploads {
		(<-results).want(t, 200, "")
	}
}

func TestFieldsThatAreDroppedAreStillCharged(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h1, h1.pool("p", backend.Address))
	r.dialRaw("GET / HTTP/1.1\r\nHost: a\r\nKeep-Alive: " + strings.Repeat("x", 1_000_000) + "\r\n\r\n")
	readHead(t, backend.Conn())
	between(t, "bytes held for HTTP/1.1", r.held(), 1_000_000, 3_000_000)

	before := r.held()
	r.dial().Get(1, "/", repeated(27_000, "proxy", "")...)
	readHead(t, backend.Conn())
	between(t, "bytes held for HTTP/2", r.held()-before, 1_500_000, 3_000_000)
}

func TestTheHeaviestGiveWayAtTheTotalBound(t *testing.T) {
	page := pattern(200 << 10)
	r := start(t, h1, h1.pool("p", h1.serve(t, named(page))),
		withPool(h1.pool("stalled", frametest.Listen(t).Address)), withRoute(l7.Route{Path: "/stalled", Pool: "stalled"}))
	r.get("/").want(t, 200, page)
	idle := r.Clients()[0].Address
	defer r.UseUpFixed(limit.DefaultClientMemory*loop.TotalFactor - 1<<20)()
	for i := 0; r.Memory().Shed == 0; i++ {
		r.dialRaw("GET /stalled HTTP/1.1\r\nHost: a\r\nX: " + strings.Repeat("x", 6<<10) + "\r\n\r\n")
		eventually.True(t, frametest.Patience, "it is in", func() bool { return r.open() > i || r.Memory().Shed > 0 })
	}
	equal(t, "a client that was heavy once has stayed", slices.ContainsFunc(r.Clients(), func(c l7.ClientStats) bool { return c.Address == idle }), true)
	for range 10 {
		fetch(h1.client(t), r.request(http.MethodGet, "/", nil)).want(t, 200, page)
	}
}

func TestAClientThatIsShedAsItFailsToAttachJustLeaves(t *testing.T) {
	r := start(t, h1, namedPool(t, "p", 1))
	defer r.UseUpFixed(limit.DefaultClientMemory * loop.TotalFactor)()
	conn, err := net.Dial("tcp", frametest.Listen(t).Address.String())
	must(t, err)
	conn.Close()
	r.Serve("web", conn)
	equal(t, "clients", len(r.Clients()), 0)
}
