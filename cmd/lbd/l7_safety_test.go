package main

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
)

func TestOnlyTrustedProxiesAreBelieved(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Forwarded-For")+"|"+r.Header.Get("X-Real-IP"))
	}))
	defer server.Close()
	n := newNode(t, &backend{name: "a", address: server.Listener.Addr().String()})
	n.setL7("trustedProxies: [127.0.0.8/30]")
	n.start()

	for from, want := range map[string]string{"127.0.0.9": "192.0.2.1, 127.0.0.9|192.0.2.1", "127.0.0.12": "127.0.0.12|"} {
		dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.listen, nil)
		request.Header = http.Header{"X-Forwarded-For": {"192.0.2.1"}, "X-Real-Ip": {"192.0.2.1"}}
		response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}).Do(request)
		must(t, err)
		got, _ := io.ReadAll(response.Body)
		if response.Body.Close(); string(got) != want {
			t.Errorf("for a client at %s the backend got %q, want %q", from, got, want)
		}
	}
}

func TestStatusTheLogAndAMetricTellOfShedClients(t *testing.T) {
	t.Parallel()
	n, _ := proxying(t, "")
	text, err := os.ReadFile(n.file())
	must(t, err)
	must(t, os.WriteFile(n.file(), bytes.Replace(text, []byte("node: {"), []byte("node: {clientMemoryBytes: 16777216, "), 1), 0o600))
	expectExit(t, 0, n.args("reload"))
	head := "GET / HTTP/1.1\r\nHost: a\r\nLong: " + strings.Repeat("x", 1_000_000)
	for range 10 {
		conn, err := net.Dial("tcp", n.listen)
		must(t, err)
		defer conn.Close()
		_, _ = io.WriteString(conn, head) // lbd may close it
	}
	eventually.Contains(t, patience, "this client held the most", n.log)
	eventually.Contains(t, patience, "client_memory", func() string { return expectExit(t, 0, n.args("status")) })
	if page := n.get("/metrics"); !strings.Contains(page, "\nlbd_l7_shed_clients_total ") || strings.Contains(page, "\nlbd_l7_shed_clients_total 0\n") {
		t.Errorf("the metrics count no shed client:\n%s", page)
	}
	n.connect(nil).expectServedBy("a", "b")
}
