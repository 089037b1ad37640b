package interop

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab"

	"github.com/lbd/lbd/test/internal/rig"
)

// A call is a request that a real client makes. The scripts in testdata get the exported fields.
type call struct {
	Method, Target  string
	Chunked, Expect bool
	// Input is the file with the request's body, and Output the one for the response's.
	Input, Output string

	body string
	// status is 200 if it is not set.
	status int
}

var calls = []call{
	{Method: "GET", Target: "/a%20b/c%2Fd?e=%7Bf%7D&g"},
	{Method: "HEAD", Target: "/"},
	{Method: "POST", Target: "/", body: "hello"},
	{Method: "POST", Target: "/"},
	{Method: "GET", Target: "/304", status: http.StatusNotModified},
	{Method: "DELETE", Target: "/204", status: http.StatusNoContent},
	{Method: "PUT", Target: "/", body: megabyte},
	{Method: "PUT", Target: "/", body: megabyte, Expect: true},
	{Method: "POST", Target: "/", body: megabyte, Chunked: true},
	{Method: "PATCH", Target: "/stream", body: megabyte},
	{Method: "GET", Target: "/"},
}

// A realClient makes calls one after another. For each it reports a line with
// its local port, the status and the X-Request header.
type realClient struct {
	name    string
	version version
	secure  bool
	run     func(t *testing.T, v version, url string, trusted *certificate, calls []call) string
}

var realClients = []realClient{
	{"curl with HTTP 1.0", http10, false, runCurl},
	{"curl", http11, false, runCurl},
	{"curl with TLS", http11, true, runCurl},
	// In cleartext it offers an upgrade to h2c, and stays with HTTP/1.1.
	{"curl with an offer of h2c", http2, false, runCurl},
	{"curl with HTTP 2", http2, true, runCurl},
	{"Go", http11, false, runGo},
	{"Go with TLS", http11, true, runGo},
	{"Go with HTTP 2", http2, true, runGo},
	{"Node", http11, false, runNode},
	{"Node with TLS", http11, true, runNode},
	{"Python", http11, false, runPython},
	{"Python with TLS", http11, true, runPython},
}

func TestRealClientsReachRealServers(t *testing.T) {
	for _, server := range []struct {
		name    string
		start   func(*testing.T, netip.AddrPort)
		toHTTP2 bool
	}{
		{"Go", startNetHTTP, false},
		{"Go with HTTP 2", startNetHTTP, true},
		{"Node", startNode, false},
		{"gunicorn", startGunicorn, false},
	} {
		t.Run(server.name, func(t *testing.T) {
			t.Parallel()
			f := behindLBD(t, server.start, server.toHTTP2)
			for _, c := range realClients {
				t.Run(c.name, func(t *testing.T) { c.test(t, f) })
			}
		})
	}
}

func (c realClient) test(t *testing.T, f frontend) {
	calls := slices.DeleteFunc(slices.Clone(calls), func(k call) bool { return c.version == http10 && (k.Chunked || k.Expect) })
	for i := range calls {
		calls[i].Input = write(t, "input", calls[i].body)
		calls[i].Output = filepath.Join(filepath.Dir(calls[i].Input), "output")
	}
	url := f.plain
	if c.secure {
		url = f.secure
	}
	report := c.run(t, c.version, url, f.certificate, calls)
	lines := strings.Split(strings.TrimSpace(report), "\n")
	if len(lines) != len(calls) {
		t.Fatalf("for %d calls the client reports:\n%s", len(calls), report)
	}

	ports := map[string]bool{}
	for i, k := range calls {
		port, got, _ := strings.Cut(lines[i], " ")
		ports[port] = true
		if want := fmt.Sprint(cmp.Or(k.status, http.StatusOK), " ", k.Method, " ", k.Target); got != want {
			t.Errorf("call %d got %q, want %q", i, got, want)
		}
		// curl writes no file for a response with no body.
		body, err := os.ReadFile(k.Output)
		if !errors.Is(err, fs.ErrNotExist) {
			rig.Check(t, err)
		}
		if string(body) != k.body {
			t.Errorf("call %d got %d bytes back, which are not the %d that it sent", i, len(body), len(k.body))
		}
	}
	if c.version != http10 && len(ports) != 1 {
		t.Errorf("the client needed %d connections, want 1:\n%s", len(ports), report)
	}
}

func TestNodeTalksOverAWebSocket(t *testing.T) {
	t.Parallel()
	f := behindLBD(t, startNode, false)
	const want = "welcome chat permessage-deflate\npong there?\nsame true\nclosed 4000\n"
	for _, url := range []string{f.plain, f.secure} {
		url = "ws" + strings.TrimPrefix(url, "http")
		if got := output(t, node(t, "testdata/websocket.js", url, f.certificate.certFile)); got != want {
			t.Errorf("at %s the client reports:\n%swant:\n%s", url, got, want)
		}
	}
}

// output runs a program that has to succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	processes := lab.New()
	defer processes.Close()
	process, err := processes.Start(cmd)
	rig.Check(t, err)
	defer time.AfterFunc(3*patience, func() { _ = process.Kill() }).Stop() // Wait reports the kill.
	if err := process.Wait(); err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd.Path, err, &stdout, &stderr)
	}
	return stdout.String()
}

func runCurl(t *testing.T, v version, url string, trusted *certificate, calls []call) string {
	t.Helper()
	args := []string{"--disable", "--no-progress-meter", "--fail-early"}
	for _, k := range calls {
		args = append(args, "--http"+string(v), "--noproxy", "*", "--cacert", trusted.certFile, url+k.Target,
			"--write-out", "%{local_port} %{response_code} %header{x-request}\n")
		if k.Method == http.MethodHead {
			args = append(args, "--head", "--output", os.DevNull)
		} else {
			args = append(args, "--request", k.Method, "--output", k.Output)
		}
		if k.body != "" {
			args = append(args, "--data-binary", "@"+k.Input)
		}
		if k.Chunked {
			args = append(args, "--header", chunked)
		}
		if k.Expect {
			args = append(args, "--header", expect)
		}
		args = append(args, "--next")
	}
	return output(t, rig.Installed(t, "curl", args[:len(args)-1]...))
}

func runNode(t *testing.T, _ version, url string, trusted *certificate, calls []call) string {
	t.Helper()
	return output(t, node(t, "testdata/client.js", url, trusted.certFile, asJSON(t, calls)))
}

func runPython(t *testing.T, _ version, url string, trusted *certificate, calls []call) string {
	t.Helper()
	return output(t, rig.Installed(t, "python3", "testdata/client.py", url, trusted.certFile, asJSON(t, calls)))
}

func asJSON(t *testing.T, calls []call) string {
	t.Helper()
	text, err := json.Marshal(calls)
	rig.Check(t, err)
	return string(text)
}

func newGoClient(t *testing.T, v version, trusted *certificate) *http.Client {
	t.Helper()
	transport := &http.Transport{
		TLSClientConfig: trusted.config.Clone(), ForceAttemptHTTP2: v == http2, ExpectContinueTimeout: patience,
		// With more, it may dial again before it has put its connection back.
		MaxConnsPerHost: 1,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

func runGo(t *testing.T, v version, url string, trusted *certificate, calls []call) string {
	t.Helper()
	client := newGoClient(t, v, trusted)
	var report strings.Builder
	for _, k := range calls {
		var local string
		trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { local = info.Conn.LocalAddr().String() }}
		request, err := http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), trace), k.Method, url+k.Target, strings.NewReader(k.body))
		rig.Check(t, err)
		if k.Chunked {
			request.ContentLength = -1
		}
		if k.Expect {
			request.Header.Set("Expect", "100-continue")
		}
		response, err := client.Do(request)
		rig.Check(t, err)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		rig.Check(t, err)
		rig.Check(t, os.WriteFile(k.Output, body, 0o600))
		if !strings.HasPrefix(response.Proto, "HTTP/"+string(v)) {
			t.Errorf("the response came in %s", response.Proto)
		}
		fmt.Fprintln(&report, local, response.StatusCode, response.Header.Get("X-Request"))
	}
	return report.String()
}
