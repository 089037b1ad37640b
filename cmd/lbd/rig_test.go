package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 30 * time.Second

// TestMain turns the test binary into lbd for the processes that tests start.
func TestMain(m *testing.M) {
	if os.Getenv("LBD_TEST_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	// The race detector would otherwise sleep for a second at each exit.
	cmd.Env = append(os.Environ(), "LBD_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// expectExit runs lbd to its end, and checks its status and its output, which
// is the standard output on success and the standard error otherwise.
func expectExit(t *testing.T, status int, args []string, phrases ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("lbd %q: exit status %d, want %d\n%s%s", args, got, status, &stdout, &stderr)
	}
	output := stdout.String()
	if status != 0 {
		output = stderr.String()
	}
	expectPhrases(t, output, phrases...)
	return output
}

func expectPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// What a backend's /readyz does. Any other text is the body of a 500.
const (
	healthy = "ok"
	hung    = "hung"
)

// backend answers with its name: at /fail as a 500, and at /stream or for a watch once,
// and then again for each tick.
type backend struct {
	name, address string
	readyz        atomic.Pointer[string]
	ticks         chan struct{}
}

func newBackend(t *testing.T, name string) *backend {
	b := &backend{name: name, ticks: make(chan struct{}, 1)}
	b.set(healthy)
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	b.address = server.Listener.Addr().String()
	return b
}

func (b *backend) set(readyz string) { b.readyz.Store(&readyz) }

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch readyz := *b.readyz.Load(); {
	case r.URL.Path == "/fail":
		http.Error(w, b.name, http.StatusInternalServerError)
	case r.URL.Query().Has("watch"):
		w.Header().Set("Audit-Id", "1") // as kube-apiserver does
		b.stream(w, r)
	case r.URL.Path == "/stream":
		b.stream(w, r)
	case r.URL.Path != "/readyz":
		fmt.Fprint(w, b.name)
	case readyz == hung:
		<-r.Context().Done()
	case readyz != healthy:
		http.Error(w, readyz, http.StatusInternalServerError)
	}
}

func (b *backend) stream(w http.ResponseWriter, r *http.Request) {
	for {
		fmt.Fprintln(w, b.name)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-b.ticks:
		case <-r.Context().Done():
			return
		}
	}
}

// reserveAddress returns a loopback address that lbd can listen on. The test
// holds the same port on 127.0.0.1, so no other test is given it meanwhile.
func reserveAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return strings.Replace(l.Addr().String(), "127.0.0.1", "127.0.0.2", 1)
}

// node is an lbd with hook: userspace, and the settings of its file.
type node struct {
	t                                *testing.T
	dir                              string
	stateDir, listen, metrics        string
	shutdownTimeout, handoverTimeout string
	drainTimeout, extra              string
	backends                         []*backend
	// service holds the service's keys beyond its name and address.
	service string
	process *exec.Cmd
	// launch, unless nil, changes the command that start runs.
	launch func(*exec.Cmd)
}

func newNode(t *testing.T, backends ...*backend) *node {
	dir := t.TempDir()
	n := &node{
		t: t, dir: dir, stateDir: filepath.Join(dir, "var", "state"), listen: reserveAddress(t), metrics: reserveAddress(t),
		shutdownTimeout: "1h", handoverTimeout: "24h", drainTimeout: "1h", backends: backends, service: "pool: p, balance: least-conn",
	}
	n.write()
	return n
}

func (n *node) file() string { return filepath.Join(n.dir, "lbd.yaml") }

func (n *node) args(args ...string) []string { return append(args, "-c", n.file()) }

func (n *node) write() {
	text := fmt.Appendf(nil, `version: 1
node: {hook: userspace, stateDir: %q, pinDir: pins, metrics: %q, shutdownTimeout: %s, handoverTimeout: %s}
services:
  - {name: web, listen: %q, %s}
pools:
  - name: p
    health: {path: /readyz, interval: 100ms, timeout: 5s, downAfter: 2s}
    drainTimeout: %s
    backends:
`, n.stateDir, n.metrics, n.shutdownTimeout, n.handoverTimeout, n.listen, n.service, n.drainTimeout)
	for _, b := range n.backends {
		text = fmt.Appendf(text, "      - {name: %s, address: %q}\n", b.name, b.address)
	}
	if err := os.WriteFile(n.file(), append(text, n.extra...), 0o600); err != nil {
		n.t.Fatal(err)
	}
}

// start runs lbd and waits until it is ready.
func (n *node) start() *node {
	n.t.Helper()
	log, err := os.Create(filepath.Join(n.dir, "log"))
	if err != nil {
		n.t.Fatal(err)
	}
	defer log.Close()
	process := command(n.t.Context(), n.args("run")...)
	process.Stderr = log
	if n.launch != nil {
		n.launch(process)
	}
	if err := process.Start(); err != nil {
		n.t.Fatal(err)
	}
	n.process = process
	n.t.Cleanup(func() {
		_ = process.Wait()
		if text := n.log(); n.t.Failed() || strings.Contains(text, "DATA RACE") {
			n.t.Errorf("lbd's log:\n%s", text)
		}
	})
	eventually.Contains(n.t, patience, "200 ok", func() string { return n.get("/readyz") })
	return n
}

func (n *node) log() string {
	text, _ := os.ReadFile(filepath.Join(n.dir, "log"))
	return string(text)
}

func (n *node) signal(s syscall.Signal) {
	n.t.Helper()
	if err := n.process.Process.Signal(s); err != nil {
		n.t.Fatal(err)
	}
}

// wait returns lbd's exit status, or -1 if it was killed or had to be.
func (n *node) wait() int {
	defer time.AfterFunc(patience, func() { _ = n.process.Process.Kill() }).Stop()
	_ = n.process.Wait()
	return n.process.ProcessState.ExitCode()
}

// get returns a status code and a body from the metrics address.
func (n *node) get(path string) string {
	resp, err := http.Get("http://" + n.metrics + path)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

// await waits for the pools' backends to be exactly as in "a=ready b=draining".
func (n *node) await(want string) {
	n.t.Helper()
	eventually.Contains(n.t, patience, "["+want+"]", func() string {
		status, err := admin.NewClient(n.stateDir).Status(n.t.Context())
		if err != nil {
			return err.Error()
		}
		var states []string
		for _, p := range status.Pools {
			for _, b := range p.Backends {
				states = append(states, b.Name+"="+b.State)
			}
		}
		return fmt.Sprint(states)
	})
}

// client is one connection through lbd.
type client struct {
	net.Conn
	backend string // that answered its first request
}

// dial connects, and expects to reach one of the named backends.
func (n *node) dial(names ...string) *client {
	n.t.Helper()
	conn, err := net.Dial("tcp", n.listen)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { conn.Close() })
	c := &client{Conn: conn}
	if c.backend = c.ask(); !slices.Contains(names, c.backend) {
		n.t.Fatalf("reached %q, want one of %q", c.backend, names)
	}
	return c
}

// ask returns the backend's name, or what went wrong.
func (c *client) ask() string {
	_ = c.SetDeadline(time.Now().Add(patience))
	fmt.Fprint(c, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	name, _ := io.ReadAll(resp.Body)
	return string(name)
}

func expectAlive(t *testing.T, clients ...*client) {
	t.Helper()
	for _, c := range clients {
		if got := c.ask(); got != c.backend {
			t.Fatalf("a connection to %s now gives: %s", c.backend, got)
		}
	}
}

// expectReset waits, sending nothing, for the connection to be reset.
func expectReset(t *testing.T, c *client) {
	t.Helper()
	_ = c.SetDeadline(time.Now().Add(patience))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("a connection to %s gives %v, want a reset", c.backend, err)
	}
}
