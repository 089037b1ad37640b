package l7_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

var (
	noBudget = &l7.RetryBudget{Interval: time.Second, MinInterval: time.Second}
	retryGET = l7.Retry{Attempts: 3, Methods: []string{"GET"}, Codes: []int{500, 503}}
)

// firstTry starts a POST while the pool has only a scripted backend, and then adds
// one that echoes. It returns the scripted one once that has read the request.
func firstTry(t *testing.T, body string, options ...option) (*rig, *frametest.Peer, <-chan answer) {
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address), options...)
	result := make(chan answer, 1)
	go func() { result <- r.post("/", body) }()
	server := backend.Peer(wideOpen)
	_ = server.WriteWindowUpdate(0, wideOpen.Val)
	equal(t, "the first try's body is whole", string(server.Message(1).Data) == body, true)

	r.pools[0] = h2.pool("p", backend.Address, h2.serve(t, echo))
	r.apply()
	return r, server, result
}

func TestUnprocessedRequestsAreResentWithNoPolicy(t *testing.T) {
	body := pattern(3 << 20)
	for name, refuse := range map[string]func(*frametest.Peer) error{
		"GOAWAY with a lower id": func(p *frametest.Peer) error { return p.WriteGoAway(0, http2.ErrCodeNo, nil) },
		"REFUSED_STREAM":         func(p *frametest.Peer) error { return p.WriteRSTStream(1, http2.ErrCodeRefusedStream) },
	} {
		t.Run(name, func(t *testing.T) {
			r, server, result := firstTry(t, body, func(r *rig) { r.pools[0].RetryBudget = noBudget })
			must(t, refuse(server))
			(<-result).want(t, 200, body)
			equal(t, "counts", r.Stats().Pools[0], l7.PoolStats{Name: "p", Resent: 1})
		})
		t.Run(name+", and too big to keep", func(t *testing.T) {
			_, server, result := firstTry(t, body+"!")
			must(t, refuse(server))
			equal(t, "Retry-After", (<-result).want(t, 503, "lbd: no backend took the request\n").header.Get("Retry-After"), "1")
		})
	}
}

func TestAPostThatMayHaveRunIsRetriedOnlyByPolicy(t *testing.T) {
	for name, fail := range map[string]func(*frametest.Peer) error{
		"reset":  func(p *frametest.Peer) error { return p.WriteRSTStream(1, http2.ErrCodeInternal) },
		"closed": func(p *frametest.Peer) error { return p.Conn.Close() },
		"closed after a GOAWAY that took it": func(p *frametest.Peer) error {
			_ = p.WriteGoAway(1, http2.ErrCodeNo, nil)
			return p.Conn.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, server, result := firstTry(t, "once", withRoute(l7.Route{Retry: &retryGET}))
			must(t, fail(server))
			equal(t, "Retry-After", (<-result).want(t, 502, "lbd: the backend gave no valid response\n").header.Get("Retry-After"), "")

			_, server, result = firstTry(t, "twice", withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, Methods: []string{"POST"}}}))
			must(t, fail(server))
			(<-result).want(t, 200, "twice")

			_, server, result = firstTry(t, "once", withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, Methods: []string{"POST"}, SkipResets: true}}))
			must(t, fail(server))
			(<-result).want(t, 502, "lbd: the backend gave no valid response\n")
		})
	}
}

func TestNoRetryAfterOnceAnyTryMayHaveRun(t *testing.T) {
	r, server, result := firstTry(t, "x", withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, Methods: []string{"POST"}}}))
	r.pools[0] = h2.pool("p", refusing(t))
	r.apply()
	must(t, server.WriteRSTStream(1, http2.ErrCodeInternal))
	equal(t, "Retry-After", (<-result).want(t, 503, "lbd: no backend took the request\n").header.Get("Retry-After"), "")
}

func TestAResponseThatHasBegunIsNeverRetried(t *testing.T) {
	r, server, result := firstTry(t, "x", withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, Methods: []string{"POST"}}}))
	server.Head(1, false, ":status", "200")
	must(t, server.WriteRSTStream(1, http2.ErrCodeRefusedStream))
	if a := <-result; a.err == nil || !strings.Contains(a.err.Error(), "INTERNAL_ERROR") {
		t.Errorf("got %+v, want a reset that does not invite a retry", a)
	}
	equal(t, "counts", r.Stats().Pools[0], l7.PoolStats{Name: "p"})
}

func TestAnUploadIsResentWhileItGoesOn(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).dial()
	client.Post(1, "/")
	client.Body(1, false, []byte("first "))
	server := backend.Peer()
	server.Want(http2.FrameHeaders, 1)
	server.Want(http2.FrameData, 1)
	must(t, server.WriteRSTStream(1, http2.ErrCodeRefusedStream))

	server.Want(http2.FrameHeaders, 3)
	client.Body(1, false, []byte("second"))
	client.Head(1, true, "sum", "2")
	equal(t, "body", string(server.Want(http2.FrameData, 3).Data)+string(server.Want(http2.FrameData, 3).Data), "first second")
	equal(t, "trailer", server.Want(http2.FrameHeaders, 3).Get("sum"), "2")
}

func TestABackendThatRefusesTCPIsPassedOver(t *testing.T) {
	body := pattern(1 << 20)
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		r := start(t, front, back.pool("p", refusing(t), back.serve(t, echo)))
		for range 4 {
			r.post("/", body).want(t, 200, body)
		}
		between(t, "resent", int(r.Stats().Pools[0].Resent), 1, 4)
		eventually.True(t, frametest.Patience, "the log says why", func() bool { return strings.Contains(r.log.String(), "connection refused") })
	})
}

func TestResendsEndWithAFreshConnection(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address))
	client := r.dial()
	client.Get(1, "/")
	refuse := func(server *frametest.Peer, ids ...uint32) {
		for _, id := range ids {
			server.Message(id)
			must(t, server.WriteRSTStream(id, http2.ErrCodeRefusedStream))
		}
	}
	shared := backend.Peer()
	refuse(shared, 1, 3, 5)
	refuse(backend.Peer(), 1)
	equal(t, "Retry-After", client.WantStatus(1, "503").Get("retry-after"), "1")

	r.pools[0].RetryBudget = noBudget
	r.apply()
	client.Get(3, "/")
	refuse(shared, 7, 9)
	client.WantStatus(3, "503")
	equal(t, "counts", r.Stats().Pools[0], l7.PoolStats{Name: "p", Resent: 4, Denied: 1})
}

func TestAnHTTP1ConnectionThatClosesUnderARequest(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h1.pool("p", backend.Address)).dial()
	client.Head(1, true, frametest.Request("POST", "/")...)
	server := backend.Conn()
	readHead(t, server)
	_, _ = io.WriteString(server, "HTTP/1.1 204 No Content\r\n\r\n")
	client.WantStatus(1, "204")

	// Closed while idle, so the request never ran, whether or not the proxy has noticed yet.
	server.Close()
	client.Head(3, true, frametest.Request("POST", "/")...)
	server = backend.Conn()
	readHead(t, server)
	// Closed with the request read, so it may have.
	server.Close()
	client.WantStatus(3, "502")
}

func TestTimeouts(t *testing.T) {
	var tries atomic.Int64
	backend := h2.serve(t, func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) == 1 || r.URL.Path != "/second" {
			<-r.Context().Done()
		}
		_, _ = io.WriteString(w, "in time")
	})
	r := start(t, h1, h2.pool("p", backend),
		withRoute(l7.Route{Path: "/second", Retry: &retryGET, Timeouts: l7.Timeouts{BackendRequest: time.Second}}),
		withRoute(l7.Route{Path: "/try", Timeouts: l7.Timeouts{BackendRequest: 50 * time.Millisecond}}),
		withRoute(l7.Route{Path: "/skipped", Retry: &l7.Retry{Attempts: 1, Methods: []string{"GET"}, SkipTimeouts: true},
			Timeouts: l7.Timeouts{BackendRequest: 50 * time.Millisecond}}),
		withRoute(l7.Route{Path: "/all", Retry: &l7.Retry{Attempts: 1, Methods: []string{"GET"}, Backoff: time.Hour},
			Timeouts: l7.Timeouts{Request: 200 * time.Millisecond, BackendRequest: 50 * time.Millisecond}}))
	r.get("/second").want(t, 200, "in time")
	r.get("/try").want(t, 504, "lbd: no response came in time\n")
	r.get("/skipped").want(t, 504, "lbd: no response came in time\n")
	equal(t, "retries", r.Stats().Pools[0].Retried, 1)
	r.get("/all").want(t, 504, "lbd: no response came in time\n")
	equal(t, "open requests", r.open(), 0)
}

// failing counts its requests, and answers each with a status.
func failing(status int, seen *atomic.Int64) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		seen.Add(1)
		http.Error(w, "broken", status)
	}
}

func TestTheBudgetHoldsAStorm(t *testing.T) {
	const offered = 4000
	storm := func(budget *l7.RetryBudget) (seen int, statuses map[int]int, stats l7.PoolStats) {
		var count atomic.Int64
		pool := h2.pool("p", h2.serve(t, failing(500, &count)), h2.serve(t, failing(500, &count)))
		pool.RetryBudget = budget
		r := start(t, h2, pool, withRoute(l7.Route{Retry: &retryGET}))
		var mu sync.Mutex
		statuses = map[int]int{}
		concurrently(16, offered, func(int) {
			a := r.get("/")
			mu.Lock()
			defer mu.Unlock()
			statuses[a.status]++
			if (a.status == 500) != (a.body == "broken\n") || a.header.Get("Retry-After") != "" {
				t.Errorf("got %+v", a)
			}
		})
		t.Logf("%d offered, %d seen, answers %v", offered, count.Load(), statuses)
		return int(count.Load()), statuses, r.Stats().Pools[0]
	}

	began := time.Now()
	seen, statuses, stats := storm(nil)
	minimum := int(10 * (1 + time.Since(began).Seconds()))
	between(t, "requests seen under the default budget", seen, offered*120/100, offered*125/100+minimum)
	equal(t, "retried", int(stats.Retried), seen-offered)
	equal(t, "503s", statuses[503], int(stats.Denied))
	equal(t, "500s and 503s", statuses[500]+statuses[503], offered)

	seen, statuses, _ = storm(&l7.RetryBudget{Percent: 100, Interval: 10 * time.Second, MinInterval: time.Second})
	equal(t, "requests seen with no limit", seen, 4*offered)
	equal(t, "500s", statuses[500], offered)
}

func TestRetriesThatWaitAreCharged(t *testing.T) {
	const offered = 1000
	var arrived sync.WaitGroup
	arrived.Add(offered)
	var seen atomic.Int64
	pool := h2.pool("p", h2.serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if seen.Add(1) <= offered {
			arrived.Done()
			arrived.Wait()
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	pool.RetryBudget = &l7.RetryBudget{Percent: 20, Interval: time.Hour, MinRetries: 10, MinInterval: time.Hour}
	r := start(t, h2, pool, withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, Methods: []string{"GET"}, Codes: []int{503}, Backoff: time.Second}}),
		func(r *rig) { r.service.Limits.Streams = offered })

	client, statuses := r.dial(), map[string]int{}
	for i := range uint32(offered) {
		client.Get(2*i+1, "/")
	}
	for statuses["200"]+statuses["503"] < offered {
		if f := client.Next(); f.Type != http2.FrameData {
			statuses[f.Get(":status")]++
		}
	}
	// 250 retries are a fifth of 1,250 attempts, and the minimum adds 10.
	equal(t, "answers", fmt.Sprint(statuses), "map[200:260 503:740]")
	equal(t, "requests seen", seen.Load(), offered+260)
}

func TestApplyDoesNotRefillTheBudget(t *testing.T) {
	var seen atomic.Int64
	pool := h1.pool("p", h1.serve(t, failing(500, &seen)))
	pool.RetryBudget = &l7.RetryBudget{Interval: time.Hour, MinRetries: 3, MinInterval: time.Hour}
	r := start(t, h1, pool, withRoute(l7.Route{Path: "/a", Retry: &retryGET}))
	r.get("/a").want(t, 500, "broken\n")

	withRoute(l7.Route{Path: "/b", Retry: &retryGET})(r)
	r.apply()
	r.get("/b").want(t, 503, "lbd: the retry budget is spent\n")
	equal(t, "requests seen", seen.Load(), 5)
}

func TestA429PassesUntouched(t *testing.T) {
	r := start(t, h2, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "5")
		w.WriteHeader(http.StatusTooManyRequests)
	})), withRoute(l7.Route{Retry: &retryGET}))
	equal(t, "Retry-After", r.get("/").want(t, 429, "").header.Get("Retry-After"), "5")
}

func TestAConnectionThatDiesSilentlyIsNoticed(t *testing.T) {
	t.Parallel()
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).dial()
	client.Get(1, "/")
	dead := backend.Peer()
	dead.Message(1)
	dead.Head(1, true, ":status", "200")
	// Whatever came after the next request, even the answer to SETTINGS, would be a sign of life.
	client.WantStatus(1, "200")

	client.Get(3, "/")
	dead.Message(3)
	dead.Want(http2.FramePing, 0)
	client.WantStatus(3, "502")

	client.Get(5, "/")
	alive := backend.Peer()
	alive.Message(1)
	alive.Head(1, true, ":status", "200")
	client.WantStatus(5, "200")
}
