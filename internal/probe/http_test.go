package probe_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

func respond(code int, body string) func(*net.TCPConn) {
	return say(fmt.Sprintf("HTTP/1.1 %d X\r\nLocation: /\r\nContent-Length: %d\r\n\r\n%s", code, len(body), body))
}

// inParts sends texts with a pause after each, and then closes the connection.
func inParts(pause time.Duration, texts ...string) func(*net.TCPConn) {
	return func(conn *net.TCPConn) {
		for _, text := range texts {
			_, _ = io.WriteString(conn, text)
			time.Sleep(pause)
		}
	}
}

func flood(head string) func(*net.TCPConn) {
	return func(conn *net.TCPConn) {
		for _, err := io.WriteString(conn, head); err == nil; {
			_, err = io.WriteString(conn, strings.Repeat("x", 4096))
		}
	}
}

func TestHTTPVerdicts(t *testing.T) {
	for _, tc := range []struct {
		name    string
		reply   func(*net.TCPConn)
		outcome pool.Outcome
		detail  string
	}{
		{"200", respond(200, "ok"), pool.Passed, ""},
		{"204", respond(204, ""), pool.Passed, ""},
		{"an interim response", say("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n"), pool.Failed, "/readyz 403"},
		{"a redirect", respond(302, ""), pool.Failed, "/readyz 302"},
		{"a failed check", respond(500, "[+]ping ok\n[-]etcd failed: reason withheld\n[+]shutdown ok\n"), pool.Failed, "/readyz 500 (etcd)"},
		{"shutdown", respond(500, "[+]ping ok\n[-]shutdown failed: reason withheld\n"), pool.ShuttingDown, "/readyz 500 (shutdown)"},
		{"shutdown among many", respond(500, "[-]a\n[-]b/c\n[-]d\n[-]e\n[-]shutdown\n"), pool.ShuttingDown, "/readyz 500 (shutdown, a, b/c, 2 more)"},
		{"escapes in the body", respond(503, "[-]a\x1b[2J"), pool.Failed, "/readyz 503 (a)"},
		{"a late response", inParts(30*time.Millisecond, "", "HTTP/1.1 204 OK\r\n\r\n"), pool.Passed, ""},
		{"a late body", inParts(30*time.Millisecond, "HTTP/1.1 500 No\r\nContent-Length: 7\r\n\r\n", "[-]etcd"), pool.Failed, "/readyz 500 (etcd)"},
		{"a body that a close ends", inParts(30*time.Millisecond, "HTTP/1.0 500 No\r\n\r\n[-]a\n", "[-]b\n"), pool.Failed, "/readyz 500 (a, b)"},
		{"a long body", respond(500, strings.Repeat("[+]ping ok\n", 400)+"[-]etcd\n"), pool.Failed, "/readyz 500 (etcd)"},
		{"an endless body", flood("HTTP/1.1 200 OK\r\n\r\n"), pool.Passed, ""},
		{"an endless header", flood("HTTP/1.1 200 OK\r\nX: "), pool.Broken, "..."},
		{"not HTTP", say("SSH-2.0\r\n"), pool.Broken, "malformed HTTP response..."},
		{"a close", func(*net.TCPConn) {}, pool.Broken, "connection closed without a response"},
		{"a reset", func(conn *net.TCPConn) { _ = conn.SetLinger(0) }, pool.Broken, "connection reset by peer"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			expectInBatchToo(t, probe.New(health(model.ProbeHTTP)), serveRaw(t, tc.reply), tc.outcome, tc.detail)
		})
	}
}

func TestAStallAfterOneByteIsAnAnswer(t *testing.T) {
	h := health(model.ProbeHTTP)
	h.Timeout = brief
	expectInBatchToo(t, probe.New(h), serveRaw(t, say("H")), pool.Broken, "probe timed out after 300ms")
}

func TestTheHandshakeIsReportedBeforeTheResponse(t *testing.T) {
	reported := make(chan struct{})
	server, trust := serveTLS(t, func(http.ResponseWriter, *http.Request) { <-reported })
	h := health(model.ProbeHTTP)
	h.TLS = trust
	var last pool.Probe
	probe.New(h).Probe(t.Context(), addressOf(server.Listener), func(r pool.Probe) {
		if last = r; r.Outcome == pool.Pending {
			close(reported)
		}
	})
	if last.Outcome != pool.Passed {
		t.Errorf("verdict %+v", last)
	}
}

func TestHTTPSVerifiesTheServer(t *testing.T) {
	server, trust := serveTLS(t, func(http.ResponseWriter, *http.Request) {})
	h, backend := health(model.ProbeHTTP), addressOf(server.Listener)
	for name, outcome := range map[string]pool.Outcome{"": pool.Passed, "example.com": pool.Passed, "other.test": pool.Broken} {
		h.TLS = &tls.Config{RootCAs: trust.RootCAs, ServerName: name}
		expect(t, probe.New(h), backend, outcome, "...")
	}
	h.TLS = &tls.Config{}
	expect(t, probe.New(h), backend, pool.Broken, "tls: failed to verify certificate...")
}

func TestTheRequestCarriesCurrentCredentials(t *testing.T) {
	requests := make(chan string, 1)
	server, trust := serveTLS(t, func(_ http.ResponseWriter, r *http.Request) {
		requests <- fmt.Sprintf("%s %d %s", r.RequestURI, len(r.TLS.PeerCertificates), r.Header.Get("Authorization"))
	})
	h := health(model.ProbeHTTP)
	h.Path, h.TLS, h.TokenFile = "/readyz?exclude=etcd", trust, filepath.Join(t.TempDir(), "token")
	h.TLS.Certificates = server.TLS.Certificates
	p := probe.New(h)
	for _, step := range []struct{ file, want string }{{"one\n", "one"}, {"two", "two"}, {"", "two"}} {
		if err := os.WriteFile(h.TokenFile, []byte(step.file), 0o600); err != nil {
			t.Fatal(err)
		}
		expect(t, p, addressOf(server.Listener), pool.Passed, "")
		if got, want := <-requests, "/readyz?exclude=etcd 1 Bearer "+step.want; got != want {
			t.Errorf("request %q, want %q", got, want)
		}
	}
}

func TestExpectChoosesTheStatusesThatPass(t *testing.T) {
	h := health(model.ProbeHTTP)
	h.Expect = []model.StatusRange{{First: 300, Last: 399}, {First: 401, Last: 401}}
	for code, outcome := range map[int]pool.Outcome{200: pool.Failed, 300: pool.Passed, 399: pool.Passed, 400: pool.Failed, 401: pool.Passed} {
		expect(t, probe.New(h), serveRaw(t, respond(code, "")), outcome, "...")
	}
}

func TestTheRequestsHostAndHeaders(t *testing.T) {
	requests := make(chan string, 1)
	server, trust := serveTLS(t, func(_ http.ResponseWriter, r *http.Request) {
		requests <- fmt.Sprint(r.TLS.ServerName, " ", r.Host, " ", r.Header["User-Agent"], r.Header["X-Probe"])
	})
	backend := addressOf(server.Listener)
	for _, tc := range []struct{ resolvedFrom, serverName, host, want string }{
		{"", "", "", " 127.0.0.1:PORT"},
		{"a.example.com", "", "", "a.example.com a.example.com:PORT"},
		{"a.example.com", "b.example.com", "", "b.example.com b.example.com:PORT"},
		{"a.example.com", "", "app.test", "a.example.com app.test"},
	} {
		h := health(model.ProbeHTTP)
		h.Host, h.Headers = tc.host, http.Header{"User-Agent": {"mine"}, "X-Probe": {"lbd"}}
		h.TLS = &tls.Config{RootCAs: trust.RootCAs, ServerName: tc.serverName}
		expect(t, probe.New(h).WithHost(tc.resolvedFrom), backend, pool.Passed, "")
		if got, want := <-requests, strings.Replace(tc.want, "PORT", fmt.Sprint(backend.Port()), 1)+" [mine] [lbd]"; got != want {
			t.Errorf("request %q, want %q", got, want)
		}
	}
}
