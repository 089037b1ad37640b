package kube

import (
	"crypto/tls"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"k8s.io/klog/v2"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

func TestAnOutageKeepsTheLastResultAndLogsTwoLines(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t, "a")
	c, logged := run(t, s.configFor(t, "server: '"+s.URL+"'"))
	awaitServer(t, c, "a")

	s.status.Store(http.StatusServiceUnavailable)
	s.expire <- struct{}{}
	eventually.True(t, patience, "there is a warning", func() bool { return logged.String() != "" })
	tried := s.lists.Load()
	eventually.True(t, patience, "it has tried again", func() bool { return s.lists.Load() >= tried+3 })
	if drains, ok := c.Drains("n"); !ok || len(drains) != 1 || c.Err() == nil {
		t.Errorf("in the outage: %v, %v, %v", drains, ok, c.Err())
	}

	s.status.Store(0)
	awaitServer(t, c, "a")
	if text := logged.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "in touch with the Kubernetes API again") {
		t.Errorf("the log is:\n%s", text)
	}
}

func TestARefusalSaysWhatToDo(t *testing.T) {
	t.Parallel()
	for status, want := range map[int32]string{http.StatusForbidden: "examples/rbac", http.StatusUnauthorized: "renew lbd's credentials"} {
		s := newFakeServer(t, "a")
		s.status.Store(status)
		c, _ := run(t, s.configFor(t, "server: '"+s.URL+"'"))
		eventually.True(t, patience, want, func() bool { return strings.Contains(c.Err().Error(), want) })
		if _, ok := c.Drains("n"); ok {
			t.Error("there is a result without a list")
		}
	}
}

// direct names a server and a proxy that would fail the test if they were used.
func direct(t *testing.T, s *fakeServer) *config.Config {
	decoy := newFakeServer(t, "decoy")
	cfg := s.configFor(t, "server: '"+decoy.URL+"', proxy-url: '"+decoy.URL+"'")
	cfg.Kubernetes.Pool, cfg.Pools[0].TLS = "api", &tls.Config{ServerName: "example.com"}
	return cfg
}

func TestTheClientFollowsThePoolsStates(t *testing.T) {
	t.Parallel()
	a, b := newFakeServer(t, "a"), newFakeServer(t, "b")
	c, logged := run(t, direct(t, a), a.backend(pool.Ready), b.backend(pool.Draining))
	awaitServer(t, c, "a")
	if got := *a.serverName.Load(); got != "example.com" {
		t.Errorf("asked for the certificate of %q", got)
	}

	for range 20 {
		c.SetServers([]pool.Backend{a.backend(pool.Ready), b.backend(pool.Ready)})
		if l, _ := c.failover.connection(); l.address != a.backend("").Address {
			t.Fatal("left a ready server")
		}
	}
	c.SetServers([]pool.Backend{a.backend(pool.Draining), b.backend(pool.Ready)})
	awaitServer(t, c, "b")
	eventually.True(t, patience, "the old watch ends", func() bool { return a.watches.Load() == 0 })
	c.SetServers([]pool.Backend{a.backend(pool.Down)})
	awaitServer(t, c, "a")
	if logged.String() != "" {
		t.Errorf("routine moves logged:\n%s", logged)
	}
}

func TestTheClientLeavesAServerThatFailsItThoughReady(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*fakeServer){
		"stopped":    (*fakeServer).stop,
		"overloaded": func(s *fakeServer) { s.status.Store(http.StatusTooManyRequests); s.expire <- struct{}{} },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newFakeServer(t, "a"), newFakeServer(t, "b")
			c, _ := run(t, direct(t, a), a.backend(pool.Ready), b.backend(pool.Draining))
			awaitServer(t, c, "a")
			fail(a)
			awaitServer(t, c, "b")
		})
	}
}

func TestTheClientLeavesAServerThatNeverAnswers(t *testing.T) {
	t.Parallel()
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer frozen.Close()
	b := newFakeServer(t, "b")
	first := pool.Backend{Address: netip.MustParseAddrPort(frozen.Addr().String()), Record: pool.Record{State: pool.Ready}}
	c, _ := run(t, direct(t, b), first, b.backend(pool.Draining))
	awaitServer(t, c, "b")
}

func TestServerName(t *testing.T) {
	for _, tc := range []struct {
		pool *tls.Config
		want string
	}{{nil, "vip"}, {&tls.Config{InsecureSkipVerify: true}, "vip"}, {&tls.Config{}, ""}, {&tls.Config{ServerName: "kubernetes"}, "kubernetes"}} {
		if got := serverName(&model.Pool{TLS: tc.pool}, &url.URL{Host: "vip:6443"}); got != tc.want {
			t.Errorf("got %q, want %q", got, tc.want)
		}
	}
}

func TestOutsideAPodThereIsNoServiceAccount(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	_, err := New(&config.Config{Kubernetes: &config.Kubernetes{}}, slog.Default(), func() {})
	if err == nil || !strings.Contains(err.Error(), "name a file in kubernetes.kubeconfig") {
		t.Errorf("New: %v", err)
	}
}

// fromClientGo gets what client-go logs by itself. That cannot change once it runs.
var fromClientGo logBuffer

func TestMain(m *testing.M) {
	RouteLogs(slog.New(slog.NewTextHandler(&fromClientGo, nil)))
	_ = flag.Set("test.parallel", "32") // the tests wait far more than they compute
	m.Run()
}

func TestClientGoCannotFloodTheLog(t *testing.T) {
	for range 100 {
		klog.Background().WithValues("key", "value").Error(nil, "trouble")
	}
	if n := strings.Count(fromClientGo.String(), "msg=trouble from=client-go"); n == 0 || n > 20 {
		t.Errorf("the log has %d of 100 lines:\n%s", n, &fromClientGo)
	}
}
