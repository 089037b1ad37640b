package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
)

func TestRequestsFollowTheBackendsStates(t *testing.T) {
	t.Parallel()
	n, _ := proxying(t, "")
	a, b, s := n.backends[0], n.backends[1], n.connect(nil)
	s.expectServedBy("a", "b")
	fromB := s.streamFrom(b)

	b.set("[-]shutdown failed")
	n.await("a=ready b=draining c=ready")
	s.expectServedBy("a")
	a.set("[-]etcd failed")
	n.await("a=draining b=draining c=ready")
	s.expectServedBy("a")
	a.set("[-]shutdown failed")
	eventually.Contains(t, patience, "503 ", func() string { return s.get("/") })
	fromB.expectAlive()
}

func TestSilenceResetsAStreamOnlyOnceItStops(t *testing.T) {
	t.Parallel()
	n, _ := proxying(t, "")
	s := n.connect(nil)
	fromB := s.streamFrom(n.backends[1])
	n.backends[1].set(hung)
	for range 40 { // twice downAfter
		fromB.expectAlive()
		time.Sleep(100 * time.Millisecond)
	}
	fromB.expectReset()
	n.await("a=ready b=down c=ready")
	s.expectServedBy("a")
}

func TestARemovedCanaryFinishesItsStreams(t *testing.T) {
	t.Parallel()
	n, c := proxying(t, canaryAt(0))
	s, old := n.connect(nil), n.dial("a", "b")
	fromA := s.streamFrom(n.backends[0])
	n.setL7(canaryAt(100))
	n.reload()
	s.expectServedBy("c")
	fromC := s.streamFrom(c)

	n.extra = ""
	n.setL7("")
	n.reload()
	s.expectServedBy("a", "b")
	time.Sleep(3 * time.Second) // an idle one would have left by now
	n.await("a=ready b=ready c=draining")
	expectExit(t, 0, n.args("status"), "pool next  removed from the config", "reset in ")
	fromA.expectAlive()
	fromC.expectAlive()
	if got := old.ask(); got != "a" && got != "b" {
		t.Errorf("an HTTP/1.1 connection gives %s", got)
	}
	fromC.Close()
	n.await("a=ready b=ready")
}

func TestACanaryFailsOpenOnlyWithItsRoutesPool(t *testing.T) {
	t.Parallel()
	n, c := proxying(t, canaryAt(100))
	s := n.connect(nil)
	c.set("sick")
	n.await("a=ready b=ready c=draining")
	s.expectServedBy("a", "b")
	expectExit(t, 0, n.args("status"), "next gets nothing until a backend is ready")

	for _, b := range n.backends {
		b.set("sick")
	}
	n.await("a=draining b=draining c=draining")
	s.expectServedBy("c")
}

func TestAReloadThatL4RefusesLeavesTheRoutes(t *testing.T) {
	t.Parallel()
	running, _ := proxying(t, canaryAt(0))
	s, edited := running.connect(nil), *running
	edited.listen = reserveAddress(t)
	occupy(t, edited.listen)
	edited.setL7(canaryAt(100))
	expectExit(t, exitFailed, running.args("reload"), "in use")
	s.expectServedBy("a", "b")
}

func TestStatusAndMetricsTellTheTiersApart(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: flaky, path: /fail, pool: next, retry: {attempts: 1, codes: [500]}}]"
	n, _ := proxying(t, "select: {percent: 0}")
	n.backends[1].set("sick")
	n.await("a=ready b=draining c=ready")
	relayed := n.dial("a")
	n.setL7("accessLog: true, " + routes)
	n.reload()
	s := n.connect(nil)
	s.streamFrom(n.backends[0])
	s.streamFrom(n.backends[0])
	expectPhrases(t, s.get("/fail"), "500 c")
	expectAlive(t, relayed)

	expectPhrases(t, n.get("/metrics"),
		`lbd_backend_connections{backend="a",pool="p",service="web",tier="l4"} 1`,
		`lbd_backend_connections{backend="a",pool="p",service="web",tier="l7"} 1`,
		`lbd_l7_requests_total{backend="a",canary="false",code="200",pool="p",route="",service="web"} 2`,
		`lbd_l7_requests_total{backend="c",canary="false",code="500",pool="next",route="flaky",service="web"} 1`,
		`lbd_l7_request_duration_seconds_bucket{canary="false",pool="p",route="",service="web",le="60"} 2`,
		`lbd_l7_retries_total{pool="next",result="retried"} 1`,
		`lbd_l7_goaways_total{reason="chance",service="web"} 0`,
	)
	expectExit(t, 0, n.args("status"), "CONNS  PROXIED  L7  REQS", "2        2   1     2", "1 retried, 0 denied")
	var status admin.Status
	if err := json.Unmarshal([]byte(expectExit(t, 0, n.args("status", "--json"))), &status); err != nil {
		t.Fatal(err)
	}
	if a := status.Pools[0].Backends[0]; a.Connections != 2 || a.Proxied != 2 || a.L7 != 1 || a.Requests != 2 {
		t.Errorf("a is %+v", a)
	}
	eventually.Contains(t, patience, "path=/fail status=500", n.log)
}

func TestSIGTERMSendsClientsAwayAndWaitsForTheirStreams(t *testing.T) {
	t.Parallel()
	n, _ := proxying(t, "")
	n.dial("a", "b") // an idle client must not hold lbd up
	s := n.connect(nil)
	fromA, fromB := s.streamFrom(n.backends[0]), s.streamFrom(n.backends[1])
	n.signal(syscall.SIGTERM)
	eventually.Contains(t, patience, "room for 0 ", func() string { return fmt.Sprintf("room for %d more", s.Available()) })

	// States still count, and can still be seen.
	n.backends[1].set(hung)
	fromB.expectReset()
	n.await("a=ready b=down c=ready")
	fromA.expectAlive()
	fromA.Close()
	if status := n.wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestShutdownTimeoutResetsStreams(t *testing.T) {
	t.Parallel()
	n, _ := proxying(t, "")
	n.shutdownTimeout = "1s"
	n.reload()
	fromA := n.connect(nil).streamFrom(n.backends[0])
	n.signal(syscall.SIGTERM)
	fromA.expectReset()
	if status := n.wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
	expectPhrases(t, n.log(), "reset the HTTP requests")
}

func TestRequestsRefusedBeforeRoutingAreCounted(t *testing.T) {
	t.Parallel()
	n, _ := proxying(t, "limits: {headerBytes: 1024}")
	c := n.dial("a", "b")
	fmt.Fprintf(c, "GET / HTTP/1.1\r\nHost: web\r\nCookie: %s\r\n\r\n", strings.Repeat("x", 2000))
	eventually.Contains(t, patience, `lbd_l7_requests_total{backend="",canary="false",code="431",pool="",route="",service="web"} 1`, func() string { return n.get("/metrics") })
	rows := strings.Join(strings.Fields(expectExit(t, 0, n.args("status"))), " ")
	expectPhrases(t, rows, "no route p 1 ", "bad request (refused) 1 ")
}
