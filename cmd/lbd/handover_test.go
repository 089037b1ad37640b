package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
)

func TestHandoverMovesL4ConnectionsAndLosesNoRequest(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.start()
	held := []*client{n.dial("a", "b"), n.dial("a", "b")}
	var first, last *generation
	n.underLoad(func() {
		n.signal(syscall.SIGUSR2)
		first = n.successor(1)
		if status := n.wait(); status != 0 {
			t.Errorf("the old lbd's exit status is %d", status)
		}
		n.handOver()
		last = n.handOver()
		first.awaitExit()
	})
	expectAlive(t, held...)
	expectExit(t, 1, n.args("run"), "already running")

	// The connections are the last one's to reset.
	n.backends[slices.IndexFunc(n.backends, func(b *backend) bool { return b.name == held[0].backend })].set(hung)
	expectReset(t, held[0])
	last.signal(syscall.SIGTERM)
	held[1].Close()
	last.awaitExit()
	if _, err := os.Stat(admin.SocketPath(n.stateDir)); err == nil {
		t.Error("the last lbd left its socket behind")
	}
}

func TestHandoverSendsL7ClientsOnAndFinishesTheirRequests(t *testing.T) {
	t.Parallel()
	n, c := upgradable(t)
	n.setL7(canaryAt(100))
	n.start()
	old, idle := n.connect(nil), n.dial("c")
	open := old.streamFrom(c)
	var second *generation
	n.underLoad(func() { second = n.handOver() })
	eventually.Contains(t, patience, "room for 0", func() string { return fmt.Sprint("room for ", old.Available()) })

	time.Sleep(1500 * time.Millisecond) // longer than a plain shutdown leaves an idle client
	fmt.Fprint(idle, "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 0\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(idle), nil)
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusOK || !response.Close {
		t.Errorf("an idle client got %s, and was told to reconnect: %v", response.Status, response.Close)
	}
	idle.Close()

	// The first is still finishing, and holds nothing that the third needs.
	n.underLoad(func() { n.handOver() })
	second.awaitExit()
	open.expectAlive()
	open.Close()
	if status := n.wait(); status != 0 {
		t.Errorf("the old lbd's exit status is %d", status)
	}
	n.await("a=ready b=ready c=ready")
}

func TestOldProcessFollowsProbesAndEndsWithinHandoverTimeout(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.setL7("")
	n.start()
	a, b := n.backends[0], n.backends[1]
	old := n.connect(nil)
	fromA, fromB := old.streamFrom(a), old.streamFrom(b)
	n.handoverTimeout = "300ms"
	n.write()
	second := n.handOver()
	a.set(hung)
	fromA.expectReset()
	fromB.expectAlive()
	fromB.Close()

	endless := n.connect(nil).streamFrom(b)
	n.handOver()
	endless.expectReset()
	second.awaitExit()
}

func TestNewProcessKnowsTheStatesBeforeAnyProbe(t *testing.T) {
	t.Parallel()
	n, c := upgradable(t)
	d := newBackend(t, "d")
	n.backends = append(n.backends, d)
	n.setL7(canaryAt(50))
	n.start()
	n.backends[0].set("broken")
	expectExit(t, 0, n.args("drain", "p/d"))
	n.await("a=draining b=ready d=draining c=ready")
	since := func() (all []int64) {
		status, err := admin.NewClient(n.stateDir).Status(t.Context())
		must(t, err)
		for _, b := range slices.Concat(status.Pools[0].Backends, status.Pools[1].Backends) {
			all = append(all, b.Since.Unix())
		}
		return all
	}
	before := since()

	c.set(hung) // so the first probes are never all in
	n.handOver()
	expectPhrases(t, n.get("/readyz"), "200 ok")
	n.await("a=draining b=ready d=draining c=ready")
	s := n.connect(nil)
	for range 20 {
		if got := s.get("/"); got != "200 b" && got != "200 c" {
			t.Fatalf("a request got %q", got)
		}
	}
	for i, after := range since() {
		if after < before[i]-1 || after > before[i]+1 {
			t.Errorf("backend %d has been in its state since %d, and was since %d", i, after, before[i])
		}
	}
}

func TestHandoverTakesUpTheEditedFile(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.start()
	held := []*client{n.dial("a", "b"), n.dial("a", "b")}
	oldMetrics := n.metrics
	n.metrics = strings.Replace(oldMetrics, "127.0.0.2", "0.0.0.0", 1)
	n.write()
	expectExit(t, 1, n.args("handover"), "which the running lbd holds; restart lbd")
	n.backends, n.metrics = n.backends[1:], reserveAddress(t)
	n.write()
	n.handOver()
	n.wait()
	expectAlive(t, held...) // that of the removed backend too
	n.dial("b")
	expectPhrases(t, n.get("/readyz"), "200 ok")
	n.metrics = oldMetrics
	expectPhrases(t, n.get("/readyz"), "refused")
}

func TestHandoverLosesNoDatagram(t *testing.T) {
	t.Parallel()
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	n, _ := upgradable(t)
	n.service = "pool: udp, protocol: udp"
	n.extra = fmt.Sprintf("  - {name: udp, backends: [{name: u, address: %q}]}\n", server.LocalAddr())
	n.write()
	n.start()
	conn, err := net.Dial("udp", n.listen)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	must(t, server.SetDeadline(time.Now().Add(patience)))

	// The first answer is sent only once the old process has left.
	for _, meanwhile := range []func(){func() { n.handOver() }, func() { n.wait() }} {
		fmt.Fprint(conn, "question")
		_, from, err := server.ReadFrom(make([]byte, 16))
		must(t, err)
		meanwhile()
		_, err = server.WriteTo([]byte("answer"), from)
		must(t, err)
		_, err = conn.Read(make([]byte, 16))
		must(t, err)
	}
}

func TestNoDescriptorLeaksIntoLaterGenerations(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	// UDP has no probes, which would come and go.
	must(t, os.WriteFile(n.file(), fmt.Appendf(nil, `version: 1
node: {hook: userspace, stateDir: %q, metrics: %q}
services: [{name: web, listen: %q, protocol: udp, pool: p}]
pools: [{name: p, backends: [{name: a, address: %q}]}]
`, n.stateDir, n.metrics, n.listen, reserveAddress(t)), 0o600))
	n.start()
	count := func(pid int) int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		must(t, err)
		return len(entries)
	}
	// The first may still have the connection on which start asked for /readyz.
	most := count(n.process.Process.Pid)

	var last *generation
	for range 3 {
		last = n.handOver()
	}
	n.install("#!/bin/sh\nexit 1\n", 0o700)
	for range 2 {
		expectExit(t, 1, n.args("handover"))
	}
	eventually.Contains(t, patience, "[0 too many]", func() string { return fmt.Sprintf("[%d too many]", max(0, count(last.pid)-most)) })
}
