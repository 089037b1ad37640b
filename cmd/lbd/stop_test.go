package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"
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
		eventually(t, "room for 0 ", func() string { return fmt.Sprintf("room for %d more", first.Available()) })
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
		eventually(t, "stopping", n.log)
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
