package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// proxying starts a node with the backends a and b, and with c in the pool next.
func proxying(t *testing.T, l7 string) (n *node, c *backend) {
	t.Helper()
	n, c = newNode(t, newBackend(t, "a"), newBackend(t, "b")), newBackend(t, "c")
	n.extra = fmt.Sprintf("  - {name: next, backends: [{name: c, address: %q}], health: {interval: 100ms}}\n", c.address)
	n.setL7(l7)
	return n.start(), c
}

func (n *node) setL7(keys string) {
	n.service = "pool: p, l7: {" + keys + "}"
	n.write()
}

func canaryAt(weight int) string {
	return fmt.Sprintf("routes: [{name: site, canary: {pool: next, weight: %d}}]", weight)
}

// session is one HTTP/2 connection through lbd, which is never dialled again.
type session struct {
	*http.ClientConn
	t   *testing.T
	url string
	// timeout bounds each request, with its response.
	timeout time.Duration
}

// connect speaks cleartext if secure is nil.
func (n *node) connect(secure *tls.Config) *session {
	n.t.Helper()
	transport, scheme := &http.Transport{TLSClientConfig: secure, Protocols: new(http.Protocols)}, "http"
	transport.Protocols.SetUnencryptedHTTP2(secure == nil)
	if secure != nil {
		transport.Protocols.SetHTTP2(true)
		scheme = "https"
	}
	conn, err := transport.NewClientConn(n.t.Context(), scheme, n.listen)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { conn.Close() })
	return &session{conn, n.t, scheme + "://" + n.listen, patience}
}

func (s *session) request(path string) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), s.timeout)
	s.t.Cleanup(cancel)
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	return s.RoundTrip(request)
}

// get returns a status and a body, or what went wrong.
func (s *session) get(path string) string {
	resp, err := s.request(path)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

// expectServedBy checks that requests reach all the named backends, and no other.
func (s *session) expectServedBy(names ...string) {
	s.t.Helper()
	var got []string
	for range 20 {
		got = append(got, strings.TrimPrefix(s.get("/"), "200 "))
	}
	if slices.Sort(got); !slices.Equal(slices.Compact(slices.Clone(got)), names) {
		s.t.Fatalf("requests reached %q, want %q", got, names)
	}
}

// stream is a response that does not end.
type stream struct {
	io.Closer
	t     *testing.T
	lines *bufio.Reader
	from  *backend
}

// streamFrom opens streams until one is b's, and closes the others.
func (s *session) streamFrom(b *backend) *stream {
	s.t.Helper()
	for range 10 {
		resp, err := s.request("/stream") //nolint:bodyclose // The stream closes it.
		if err != nil {
			s.t.Fatal(err)
		}
		opened := &stream{resp.Body, s.t, bufio.NewReader(resp.Body), b}
		if line, _ := opened.lines.ReadString('\n'); line == b.name+"\n" {
			return opened
		}
		defer opened.Close()
	}
	s.t.Fatalf("no stream reached %s", b.name)
	return nil
}

func (s *stream) expectAlive() {
	s.t.Helper()
	s.from.ticks <- struct{}{}
	if _, err := s.lines.ReadString('\n'); err != nil {
		s.t.Fatalf("the stream from %s gives %v", s.from.name, err)
	}
}

func (s *stream) expectReset() {
	s.t.Helper()
	if _, err := io.ReadAll(s.lines); err == nil || errors.Is(err, context.DeadlineExceeded) {
		s.t.Fatalf("the stream from %s gives %v, want a reset", s.from.name, err)
	}
}
