package l7_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	rpc "google.golang.org/grpc/interop/grpc_testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// wantNotice reads the first phase of a GOAWAY, and returns its PING.
func wantNotice(client *frametest.Peer) frametest.Frame {
	client.Want(http2.FrameGoAway, math.MaxInt32)
	return client.Want(http2.FramePing, 0)
}

func (r *rig) shutDown(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.Shutdown(ctx) }()
	return result
}

func TestRequestsThatRaceAGoAwayAreServed(t *testing.T) {
	r := start(t, h2, h2.pool("p", h2.serve(t, named("served"))))
	client := r.dial()
	client.Sync()
	done := r.shutDown(t.Context())
	ping := wantNotice(client)

	client.Get(1, "/")
	client.WantStatus(1, "200")
	client.Post(3, "/")
	client.Pong(ping)
	client.Want(http2.FrameGoAway, 3)
	client.Get(5, "/too-late")
	client.Body(3, true, nil)
	client.WantStatus(3, "200")
	client.Want(frametest.Closed, 0)
	must(t, <-done)
	equal(t, "requests", r.Stats().Requests[0].Count, 2)
}

func TestShutdownTellsASilentStreamAtOnceAndLetsItGoOn(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address))
	client := r.dial()
	client.Get(1, "/?watch=1")
	server := backend.Peer()
	server.Message(1)
	server.Head(1, false, ":status", "200")
	client.Want(http2.FrameHeaders, 1)

	ctx, timeOut := context.WithCancel(t.Context())
	defer timeOut()
	done := r.shutDown(ctx)
	client.Pong(wantNotice(client))
	client.Want(http2.FrameGoAway, 1)
	server.Body(1, false, []byte("event"))
	client.Want(http2.FrameData, 1)
	equal(t, "GOAWAYs", r.goAways(l7.GoAwayShutdown), 1)

	timeOut()
	equal(t, "Shutdown", <-done, context.Canceled)
	client.Want(frametest.Closed, 0)
	equal(t, "Apply", r.Apply(l7.Config{}), l7.ErrClosed)
}

func TestShutdownEndsClientsThatSayNothing(t *testing.T) {
	t.Parallel()
	r := start(t, h1, h1.pool("p", h1.serve(t, named(""))), oneWorker)
	mute, deaf := r.dialRaw(""), r.dial()
	deaf.Get(1, "/")
	deaf.WantStatus(1, "200")
	unused := r.dial()
	unused.Sync()
	idle := r.dialRaw("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n")
	readHead(t, idle)

	done := r.shutDown(t.Context())
	unused.Pong(wantNotice(unused))
	unused.Want(http2.FrameGoAway, 0)
	must(t, <-done)
	equal(t, "what the others were sent", readAll(t, mute)+readAll(t, idle), "")
	wantNotice(deaf)
	deaf.Want(http2.FrameGoAway, 1)
}

func TestMaxAge(t *testing.T) {
	r := start(t, h2, h2.pool("p", h2.serve(t, named("x"))))
	client, old := r.dial(), r.dialRaw("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n")
	client.Sync()
	equal(t, "told before", strings.Contains(readHead(t, old), "close"), false)

	r.service.GoAway.MaxAge = 200 * time.Millisecond
	r.apply()
	wantNotice(client)
	began := time.Now()
	wantNotice(r.dial())
	if age := time.Since(began); age < 180*time.Millisecond {
		t.Errorf("told at the age of %v", age)
	}
	eventually.True(t, frametest.Patience, "all three were told", func() bool { return r.goAways(l7.GoAwayMaxAge) == 3 })
	_, _ = io.WriteString(old, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n")
	equal(t, "told after", strings.Contains(readAll(t, old), "Connection: close"), true)
}

func TestIdleClientsAndThoseOfARemovedServiceGo(t *testing.T) {
	r := start(t, h2, h2.pool("p"), func(r *rig) { r.service.IdleTimeout = 50 * time.Millisecond })
	wantNotice(r.dial())

	r.service.IdleTimeout = 0
	r.apply()
	client := r.dial()
	client.Sync()
	must(t, r.Apply(l7.Config{}))
	wantNotice(client)
	client.Get(1, "/")
	client.WantStatus(1, "503")
	equal(t, "what a new client is sent", readAll(t, r.dialRaw("")), "")
}

func TestAGoAwayFromABackendIsRoutine(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).dial()
	client.Get(1, "/")
	leaving := backend.Peer()
	leaving.Message(1)
	must(t, leaving.WriteGoAway(1, http2.ErrCodeNo, nil))
	leaving.Sync()

	client.Get(3, "/")
	next := backend.Peer()
	next.Message(1)
	next.Head(1, true, ":status", "201")
	client.WantStatus(3, "201")
	leaving.Head(1, true, ":status", "200")
	client.WantStatus(1, "200")
	leaving.Want(http2.FrameGoAway, 0)
}

func TestChanceCostsNoRequest(t *testing.T) {
	const requests, chance, callers = 100_000, 0.02, 12
	runs := make([]atomic.Int32, requests)
	run := func(_ context.Context, id string) error {
		i, err := strconv.Atoi(id)
		runs[i].Add(1)
		return err
	}
	web := h2.serve(t, func(w http.ResponseWriter, r *http.Request) {
		id, _ := io.ReadAll(r.Body)
		if run(r.Context(), r.URL.RawQuery+string(id)) != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	r := start(t, h2, h2.pool("web", web), withPool(h2.pool("grpc", h2.serveGRPC(t, run))),
		withRoute(l7.Route{PathPrefix: "/grpc.testing.TestService", Pool: "grpc"}), func(r *rig) { r.service.GoAway.Chance = chance })

	// Two callers share each client, so that requests race the GOAWAYs.
	var calls []func(id string) error
	var streams []rpc.TestService_FullDuplexCallClient
	for _, w := range []wire{h2, h2, h2, h1} {
		client := w.client(t)
		get := func(id string) error { return succeeded(fetch(client, r.request(http.MethodGet, "/?"+id, nil))) }
		post := func(id string) error {
			return succeeded(fetch(client, r.request(http.MethodPost, "/", strings.NewReader(id))))
		}
		calls = append(calls, get, post)
	}
	for len(calls) < callers {
		client := r.grpcClient()
		stream, err := client.FullDuplexCall(t.Context())
		must(t, err)
		pingPong(t, stream, "before")
		unary := func(id string) error {
			_, err := client.UnaryCall(t.Context(), &rpc.SimpleRequest{Payload: payload(id)})
			return err
		}
		calls, streams = append(calls, unary, unary), append(streams, stream)
	}

	concurrently(callers, requests, func(i int) {
		if err := calls[i%callers](strconv.Itoa(i)); err != nil {
			t.Errorf("request %d of caller %d: %v", i, i%callers, err)
		}
	})
	for i := range runs {
		if n := runs[i].Load(); n != 1 {
			t.Errorf("request %d ran %d times", i, n)
		}
	}
	for _, stream := range streams {
		pingPong(t, stream, "after")
	}
	// The deviation is 44, and a draw on a connection that has been told adds nothing.
	t.Logf("%d GOAWAYs", r.goAways(l7.GoAwayChance))
	between(t, "GOAWAYs", r.goAways(l7.GoAwayChance), requests*chance-300, requests*chance+250)
}

func succeeded(a answer) error {
	if a.err == nil && a.status != http.StatusOK {
		return errors.New(a.body)
	}
	return a.err
}

func TestServeAfterCloseClosesTheConnection(t *testing.T) {
	r := start(t, h1, h1.pool("p"))
	r.Close()
	client, conn := net.Pipe()
	r.Serve("web", conn)
	equal(t, "what the client is sent", readAll(t, client), "")
}

func TestShutdownWaitsForALateConnection(t *testing.T) {
	r := start(t, h2, h2.pool("p", h2.serve(t, named("served"))))
	upload := func() *frametest.Peer {
		client := r.dial()
		client.Post(1, "/")
		return client
	}
	finish := func(client *frametest.Peer) {
		client.Body(1, true, nil)
		client.WantStatus(1, "200")
		client.Conn.Close()
	}
	early := upload()
	early.Sync()
	done := r.shutDown(t.Context())
	wantNotice(early)
	late := upload()
	wantNotice(late)
	finish(early)
	select {
	case err := <-done:
		t.Fatalf("Shutdown returned %v with a request open", err)
	case <-time.After(200 * time.Millisecond):
	}
	finish(late)
	must(t, <-done)
}

func TestShutdownServesTheFirstRequestOfANewConnection(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*rig){"SIGTERM": func(*rig) {}, "handover": (*rig).GoAway} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, h1, h1.pool("p", h1.serve(t, named(""))))
			multiplexed, slow := r.dial(), r.dialRaw("HEAD / HTTP/1.1\r\n")
			eventually.True(t, frametest.Patience, "both were accepted", func() bool { return len(r.Clients()) == 2 })
			stop(r)
			done := r.shutDown(t.Context())
			time.Sleep(1200 * time.Millisecond) // more than an idle connection gets

			_, _ = io.WriteString(slow, "Host: a\r\n\r\n")
			head := readAll(t, slow)
			equal(t, "served and told: "+head, strings.Contains(head, "200 OK") && strings.Contains(head, "Connection: close"), true)
			equal(t, "frames before the first request", len(multiplexed.Sync()), 0)
			multiplexed.Get(1, "/")
			ping := wantNotice(multiplexed)
			multiplexed.WantStatus(1, "200")
			multiplexed.Pong(ping)
			multiplexed.Want(http2.FrameGoAway, 1)
			must(t, <-done)
		})
	}
}

func TestAConnectionThatComesAfterDismissIsServedAndTold(t *testing.T) {
	for _, front := range allWires {
		r := start(t, front, h1.pool("p", h1.serve(t, named("served"))))
		r.Dismiss()
		r.post("/", "once").want(t, 200, "served")
		eventually.True(t, frametest.Patience, "the client was sent away", func() bool { return len(r.Clients()) == 0 })
		must(t, r.Shutdown(t.Context()))
	}
}
