package kube

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// patience is far less than client-go's own backoff can last.
const patience = 15 * time.Second

// fakeServer is an API server whose faults a test can set. It lists one drain Lease,
// which has its name. The tests in test/ use real servers.
type fakeServer struct {
	*httptest.Server
	// status, unless zero, is its answer to everything.
	status atomic.Int32
	// expire ends one open watch with an error.
	expire chan struct{}

	lists, watches atomic.Int32
	serverName     atomic.Pointer[string]
}

func newFakeServer(t *testing.T, name string) *fakeServer {
	s := &fakeServer{expire: make(chan struct{})}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.serverName.Store(&r.TLS.ServerName)
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Query().Has("watch") {
			s.watch(w, r)
			return
		}
		s.lists.Add(1)
		if r.URL.Query().Has("resourceVersion") || r.Header.Get("Authorization") != "Bearer secret" {
			t.Errorf("the list %s is not consistent, or has no token", r.URL)
		}
		if status := int(s.status.Load()); status != 0 {
			w.Header().Set("Retry-After", "60")
			w.WriteHeader(status)
			return
		}
		fmt.Fprintf(w, `{"apiVersion": "coordination.k8s.io/v1", "kind": "LeaseList", "metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": %q}}]}`, name)
	}))
	s.EnableHTTP2, s.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.stop)
	return s
}

func (s *fakeServer) watch(w http.ResponseWriter, r *http.Request) {
	s.watches.Add(1)
	defer s.watches.Add(-1)
	_ = http.NewResponseController(w).Flush()
	select {
	case <-r.Context().Done():
	case <-s.expire:
		fmt.Fprint(w, `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`)
	}
}

// stop does not wait for a watch to end by itself.
func (s *fakeServer) stop() {
	_ = s.Listener.Close()
	s.CloseClientConnections()
	s.Close()
}

func (s *fakeServer) backend(state pool.State) pool.Backend {
	return pool.Backend{Address: netip.MustParseAddrPort(s.Listener.Addr().String()), Record: pool.Record{State: state}}
}

// configFor follows the drain Leases of a server whose certificate is that of s.
func (s *fakeServer) configFor(t *testing.T, cluster string) *config.Config {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"ca.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})),
		"lbd.conf": `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
			users: [{name: u, user: {token: secret}}], clusters: [{name: c, cluster: {certificate-authority: ca.crt, ` + cluster + `}}]}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("---\n"+strings.ReplaceAll(text, "\t", " ")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return &config.Config{
		Kubernetes: &config.Kubernetes{Kubeconfig: filepath.Join(dir, "lbd.conf")},
		Pools:      []model.Pool{{Name: "api", Lease: &model.Lease{Namespace: "n"}}},
	}
}

// logBuffer is a log that a test can read.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *logBuffer) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *logBuffer) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func run(t *testing.T, cfg *config.Config, backends ...pool.Backend) (*Client, *logBuffer) {
	t.Helper()
	logged := &logBuffer{}
	c, err := New(cfg, slog.New(slog.NewTextHandler(logged, nil)), func() {})
	if err != nil {
		t.Fatal(err)
	}
	if len(backends) > 0 {
		c.SetServers(backends)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return c, logged
}

func awaitServer(t *testing.T, c *Client, name string) {
	t.Helper()
	eventually.True(t, patience, "there is a watch at "+name, func() bool {
		drains, ok := c.Drains("n")
		return ok && drains[0].Lease == name && c.Err() == nil
	})
}
