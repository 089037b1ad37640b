package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/sleep"
)

const (
	watchEvent = `{"type":"ADDED","object":{"metadata":{"resourceVersion":"7"}}}` + "\n"
	watchPath  = "/api/v1/pods?watch=true&resourceVersion=1"
)

// withAPIServer makes the node's only backend one that sends events without end.
func (n *node) withAPIServer() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Audit-Id", "1")
		for r.URL.Query().Has("watch") && http.NewResponseController(w).Flush() == nil && r.Context().Err() == nil {
			fmt.Fprint(w, watchEvent)
			time.Sleep(20 * time.Millisecond)
		}
	}))
	n.t.Cleanup(server.Close)
	n.backends = []*backend{{name: "a", address: server.Listener.Addr().String()}}
}

// watch opens one. The function that it returns waits for a clean end after a complete event.
func (s *session) watch() (expectCleanEnd func()) {
	s.t.Helper()
	response, err := s.request(watchPath) //nolint:bodyclose // The function closes it.
	must(s.t, err)
	return func() {
		s.t.Helper()
		defer response.Body.Close()
		if events, err := io.ReadAll(response.Body); err != nil || strings.ReplaceAll(string(events), watchEvent, "") != "" {
			s.t.Errorf("the watch ended with %v, after %q", err, events[max(0, len(events)-100):])
		}
	}
}

func (n *node) expectCleanExit() {
	n.t.Helper()
	if status := n.wait(); status != 0 {
		n.t.Errorf("exit status %d", status)
	}
}

func TestSIGTERMEndsWatchesAndServesNewClientsWhileItWaits(t *testing.T) {
	t.Parallel()
	n, c := upgradable(t)
	n.withAPIServer()
	n.setL7("moveWatches: true, routes: [{path: /stream, pool: next}]")
	n.start()
	s := n.connect(nil)
	expectFirstEnd, open := s.watch(), s.streamFrom(c)
	n.signal(syscall.SIGTERM)
	expectFirstEnd()

	expectSecondEnd := n.connect(nil).watch()
	n.amidNewClients(open.expectAlive)
	open.Close()
	expectSecondEnd()
	n.expectCleanExit()
}

// amidNewClients runs action between requests on new connections, which must succeed.
func (n *node) amidNewClients(action func()) {
	n.t.Helper()
	for range 3 {
		must(n.t, fetch(&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}, "POST", "http://"+n.listen))
		action()
	}
}

func TestSIGTERMAlsoWaitsForWhatOpensMeanwhile(t *testing.T) {
	t.Parallel()
	t.Run("at L7", func(t *testing.T) {
		t.Parallel()
		n, c := proxying(t, canaryAt(100))
		first := n.connect(nil)
		early := first.streamFrom(c)
		n.signal(syscall.SIGTERM)
		eventually.Contains(t, patience, "room for 0 ", func() string { return fmt.Sprintf("room for %d more", first.Available()) })
		late := n.connect(nil).streamFrom(c)
		early.Close()
		time.Sleep(2 * time.Second) // longer than lbd waits with its listeners closed
		n.amidNewClients(late.expectAlive)
		late.Close()
		n.expectCleanExit()
	})
	t.Run("at L4", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, newBackend(t, "a")).start()
		early := n.dial("a")
		n.signal(syscall.SIGTERM)
		eventually.Contains(t, patience, "stopping", n.log)
		time.Sleep(200 * time.Millisecond) // a listener that closes at once has done so by now
		late := n.dial("a")
		time.Sleep(time.Second)
		early.Close()
		time.Sleep(2 * time.Second)
		n.amidNewClients(func() { expectAlive(t, late) })
		late.Close()
		n.expectCleanExit()
	})
}

// The latest one begins while lbd waits for one that ends soon after, which looks like a good moment to close.
func TestSIGTERMWaitsForASlowRequestThatBeginsAtTheLastMoment(t *testing.T) {
	t.Parallel()
	run := func(n *node, open func() (held io.Closer, expectAlive func())) {
		held, expectAlive := open()
		n.signal(syscall.SIGTERM)
		eventually.Contains(n.t, patience, "stopping", n.log)
		for range 3 {
			time.Sleep(200 * time.Millisecond)
			previous := held
			held, expectAlive = open()
			previous.Close()
		}
		time.Sleep(2 * time.Second) // longer than lbd waits with its listeners closed
		n.amidNewClients(expectAlive)
		held.Close()
		n.expectCleanExit()
	}
	t.Run("at L7", func(t *testing.T) {
		t.Parallel()
		n, c := proxying(t, canaryAt(100))
		run(n, func() (io.Closer, func()) {
			s := n.connect(nil).streamFrom(c)
			return s, s.expectAlive
		})
	})
	t.Run("at L4", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, newBackend(t, "a")).start()
		run(n, func() (io.Closer, func()) {
			c := n.dial("a")
			return c, func() { expectAlive(t, c) }
		})
	})
}

// Some request is open at every moment, and a client that sends none connects again whenever it is closed.
func TestAStopUnderSteadyLoadEndsAndAnswersEveryRequestThatItTook(t *testing.T) {
	t.Parallel()
	const slowAfter = 20
	var taken, answered, sinceSignal atomic.Int64
	var signalled atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			return
		}
		taken.Add(1)
		if signalled.Load() && sinceSignal.Add(1) == slowAfter {
			time.Sleep(3 * time.Second)
		}
		time.Sleep(100 * time.Millisecond)
	}))
	t.Cleanup(server.Close)
	n := newNode(t, &backend{name: "a", address: server.Listener.Addr().String()})
	n.setL7("")
	n.start()

	var clients sync.WaitGroup
	defer clients.Wait()
	running, stop := context.WithCancel(t.Context())
	defer stop()
	repeat := func(pause time.Duration, do func()) {
		clients.Go(func() {
			for sleep.For(running, pause) == nil {
				do()
			}
		})
	}
	for i := range 8 {
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetHTTP1(i%2 == 0)
		transport.Protocols.SetUnencryptedHTTP2(i%2 == 1)
		repeat(time.Duration(i*i)*10*time.Millisecond, func() {
			if fetch(&http.Client{Timeout: patience, Transport: transport}, http.MethodPost, "http://"+n.listen) == nil {
				answered.Add(1)
			}
		})
	}
	eventually.Contains(t, patience, "true", func() string { return fmt.Sprint(answered.Load() >= 20) })
	signalled.Store(true)
	n.signal(syscall.SIGTERM)
	eventually.Contains(t, patience, "stopping", n.log)
	repeat(10*time.Millisecond, func() {
		if silent, err := net.Dial("tcp", n.listen); err == nil {
			defer silent.Close()
			defer context.AfterFunc(running, func() { silent.Close() })()
			_, _ = silent.Read(make([]byte, 1))
		}
	})
	n.expectCleanExit()
	stop()
	clients.Wait()
	if taken.Load() != answered.Load() {
		t.Errorf("the backend got %d requests, and the clients %d answers", taken.Load(), answered.Load())
	}
}
