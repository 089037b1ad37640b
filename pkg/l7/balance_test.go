package l7_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// holdingPool has backends a, b, c and so on, which say who they are and on which
// connection. They keep a watch open, and never answer /hang.
func holdingPool(t *testing.T, back wire, weights ...uint32) l7.Pool {
	pool := back.pool("p")
	for i, weight := range weights {
		pool.Backends = append(pool.Backends, l7.Backend{Weight: weight, Address: back.serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Backend", string(rune('a'+i)))
			w.Header().Set("Via", r.RemoteAddr)
			switch r.URL.Path {
			case "/api/v1/watch/pods":
				w.Header().Set("Audit-Id", "1")
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			case "/hang":
				<-r.Context().Done()
			case "/private":
				w.WriteHeader(http.StatusUnauthorized)
			default:
				_, _ = io.WriteString(w, w.Header().Get("Backend"))
			}
		})})
	}
	return pool
}

// loads returns a figure for each backend of the first pool, in its order.
func (r *rig) loads(figure func(l7.BackendStats) int) string {
	var loads []int
	for _, member := range r.pools[0].Backends {
		for _, b := range r.Stats().Backends {
			if b.Address == member.Address {
				loads = append(loads, figure(b))
			}
		}
	}
	return fmt.Sprint(loads)
}

func openRequests(b l7.BackendStats) int { return b.Requests }
func connections(b l7.BackendStats) int  { return b.Connections["web"] }

// caller numbers the streams of a scripted client.
type caller struct {
	*frametest.Peer
	next uint32
}

func (r *rig) caller() *caller { return &caller{Peer: r.dial(), next: 1} }

func (c *caller) send(target string) (id uint32) {
	id, c.next = c.next, c.next+2
	c.Get(id, target)
	return id
}

func (c *caller) get(target string) frametest.Frame { return c.Message(c.send(target)) }
func (c *caller) watch() frametest.Frame {
	return c.Want(http2.FrameHeaders, c.send("/api/v1/watch/pods"))
}

func TestAnIdlePoolFillsByWeight(t *testing.T) {
	got := start(t, h2, holdingPool(t, h2, 1, 3, 0)).tally(400, "/")
	between(t, "requests to the lighter", got["a"], 95, 105)
	equal(t, "requests to the two", got["a"]+got["b"], 400)
}

func TestRequestsGoWhereTheLeastIsOutstanding(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1, 0, 0))
	client := r.caller()
	for range 10 {
		client.send("/hang")
	}
	client.Sync()
	r.pools[0].Backends[1].Weight, r.pools[0].Backends[2].Weight = 1, 2
	r.apply()
	for range 30 {
		client.send("/hang")
	}
	client.Sync()
	equal(t, "open requests", r.loads(openRequests), "[10 10 20]")
}

func TestWatchesAreSpreadApartFromRequests(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1, 0))
	client := r.caller()
	for range 10 {
		client.watch()
	}
	r.pools[0].Backends[1].Weight = 1
	r.apply()
	between(t, "requests to the one with the watches", r.tally(100, "/")["a"], 45, 55)
	for range 10 {
		equal(t, "a new watch's backend", client.watch().Get("backend"), "b")
	}
}

func TestPerConnectionPinsUntilTheBackendDrains(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1, 1, 1), perConnection)
	clients := map[*caller]string{}
	for range 9 {
		client := r.caller()
		clients[client] = client.watch().Get("backend")
	}
	r.service.AccessLog = true
	r.apply()
	equal(t, "connections", r.loads(connections), "[3 3 3]")

	r.pools[0].Backends[0].Weight = 0
	r.apply()
	for client, pinned := range clients {
		if pinned == "a" {
			wantNotice(client.Peer)
		}
		for range 3 {
			if got := client.get("/").Get("backend"); got == "a" || pinned != "a" && got != pinned {
				t.Errorf("a client that was on %s is served by %s", pinned, got)
			}
		}
	}
	equal(t, "GOAWAYs", r.goAways(l7.GoAwayDrain), 3)
	equal(t, "open watches", r.loads(openRequests), "[3 3 3]")

	for client := range clients {
		client.Conn.Close()
	}
	eventually.True(t, frametest.Patience, "no connection is counted", func() bool { return r.loads(connections) == "[0 0 0]" })
}

func TestBackendStates(t *testing.T) {
	for _, back := range cleartext {
		t.Run(back.String(), func(t *testing.T) {
			r := start(t, h2, holdingPool(t, back, 1))
			client, member := r.caller(), &r.pools[0].Backends[0]
			watch := client.watch().Stream

			member.Weight = 0
			r.apply()
			equal(t, "status while draining", client.get("/").Get(":status"), "503")
			member.Weight = 1
			r.apply()
			equal(t, "status when ready again", client.get("/").Get(":status"), "200")

			member.Reset = true
			r.apply()
			client.WantReset(watch, http2.ErrCodeInternal)
			member.Reset = false
			r.apply()
			watch = client.watch().Stream

			r.pools[0].Backends, r.pools[0].DrainTimeout = nil, 300*time.Millisecond
			removed := time.Now()
			r.apply()
			client.WantReset(watch, http2.ErrCodeInternal)
			equal(t, "the drain timeout was kept", time.Since(removed) >= 300*time.Millisecond, true)
			equal(t, "backends known", len(r.Stats().Backends), 0)
		})
	}
}

func TestABackendThatComesBackKeepsItsRequests(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1))
	client, backends := r.caller(), r.pools[0].Backends
	client.watch()
	r.pools[0].Backends, r.pools[0].DrainTimeout = nil, 500*time.Millisecond
	r.apply()
	equal(t, "open requests while removed", r.open(), 1)
	r.pools[0].Backends = backends
	r.apply()
	time.Sleep(time.Second)
	equal(t, "frames since", len(client.Sync()), 0)
}

func TestClientsShareConnectionsUntilOneMisbehaves(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1), oneWorker)
	good, anonymous, fickle, wordy := r.caller(), r.caller(), r.caller(), r.dial()
	via := func(c *caller) string { return c.get("/").Get("via") }
	shared := via(good)
	withRoute(l7.Route{Canary: &l7.Canary{Pool: "p", Weight: 10}})(r)
	r.apply()
	equal(t, "connections after Apply", via(anonymous)+via(fickle), shared+shared)

	anonymous.get("/private")
	for range 21 {
		must(t, fickle.WriteRSTStream(fickle.send("/hang"), http2.ErrCodeCancel))
	}
	if a, f := via(anonymous), via(fickle); a == shared || f == shared || a == f {
		t.Errorf("they use %s and %s, and the others %s", a, f, shared)
	}
	wordy.Get(1, "/", "cookie", strings.Repeat("x", 70_000))
	equal(t, "a large head went on the shared one", wordy.Message(1).Get("via") == shared, false)
	equal(t, "the good client's connection", via(good), shared)
}

func TestAnotherConnectionOpensAtTheBackendsLimit(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).caller()
	for i := range 4 {
		client.send(fmt.Sprint("/", i))
	}
	var paths []string
	for range 2 {
		server := backend.Peer(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 2})
		paths = append(paths, server.Message(1).Get(":path"), server.Message(3).Get(":path"))
	}
	equal(t, "requests", strings.Join(paths, " "), "/0 /1 /2 /3")
}
