package main

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

// pair returns a running node and a connection to each of its two backends.
func pair(t *testing.T) (n *node, toA, toB *client) {
	t.Helper()
	n = newNode(t, newBackend(t, "a"), newBackend(t, "b")).start()
	toA, toB = n.dial("a", "b"), n.dial("a", "b")
	if toA.backend == toB.backend {
		t.Fatalf("least-conn gave both connections to %s", toA.backend)
	}
	if toA.backend == "b" {
		toA, toB = toB, toA
	}
	return n, toA, toB
}

func TestAnUnreadyBackendKeepsItsConnections(t *testing.T) {
	t.Parallel()
	n, toA, toB := pair(t)
	n.backends[1].set("[-]shutdown failed")
	n.await("a=ready b=draining")
	for range 5 {
		n.dial("a")
	}
	expectAlive(t, toA, toB)

	n.backends[1].set(healthy)
	n.await("a=ready b=ready")
	expectAlive(t, toB, n.dial("b"))
}

func TestDrainTimeoutResets(t *testing.T) {
	t.Parallel()
	n, toA, toB := pair(t)
	n.drainTimeout = "5s"
	n.reload()
	began := time.Now()
	n.backends[1].set("sick")
	expectReset(t, toB)
	if took := time.Since(began); took < 4*time.Second {
		t.Errorf("reset after only %v", took)
	}
	expectAlive(t, toA)
	expectPhrases(t, n.get("/metrics"), `lbd_l4_resets_total{reason="drain_timeout"} 1`)
}

func TestSilenceResetsOnlyOncePayloadStops(t *testing.T) {
	t.Parallel()
	n, toA, toB := pair(t)
	n.backends[1].set(hung)
	for range 40 { // twice downAfter
		expectAlive(t, toB)
		time.Sleep(100 * time.Millisecond)
	}
	expectReset(t, toB)
	n.await("a=ready b=down")
	expectAlive(t, toA)
}

func TestAPoolFailsOpen(t *testing.T) {
	t.Parallel()
	n, toA, toB := pair(t)
	n.backends[0].set("[-]etcd failed")
	n.backends[1].set("[-]etcd failed\n[-]shutdown failed")
	n.await("a=draining b=draining")
	for range 5 {
		n.dial("a")
	}
	expectAlive(t, toA, toB)
	expectExit(t, 0, n.args("status"), "failing open", "in use by fail-open")
	expectPhrases(t, n.get("/readyz"), "200 ok")
}

func TestAPausedLBDResetsNothing(t *testing.T) {
	t.Parallel()
	n, toA, toB := pair(t)
	n.signal(syscall.SIGSTOP)
	time.Sleep(3 * time.Second) // longer than downAfter
	n.signal(syscall.SIGCONT)
	n.await("a=ready b=ready")
	expectAlive(t, toA, toB)
}

func TestSIGTERMWaitsForProxiedConnections(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*node, *client){
		"until they close":      func(_ *node, c *client) { c.Close() },
		"until a second signal": func(n *node, _ *client) { n.signal(syscall.SIGINT) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, newBackend(t, "a")).start()
			c := n.dial("a")
			n.signal(syscall.SIGTERM)
			eventually.Contains(t, patience, "stopping", n.log)
			expectPhrases(t, n.get("/readyz"), "503 ")
			expectExit(t, exitFailed, n.args("reload"), "shutting down")
			expectAlive(t, c)
			end(n, c)
			if status := n.wait(); status != 0 {
				t.Errorf("exit status %d", status)
			}
			if left, _ := os.ReadDir(n.stateDir); len(left) > 0 {
				t.Errorf("left %v", left)
			}
		})
	}
}

func TestProbesGoOnDuringShutdown(t *testing.T) {
	t.Parallel()
	n, toA, toB := pair(t)
	n.signal(syscall.SIGTERM)
	eventually.Contains(t, patience, "stopping", n.log)
	n.backends[1].set(hung)
	expectReset(t, toB)
	expectAlive(t, toA)
}

func TestShutdownTimeoutEndsTheWait(t *testing.T) {
	t.Parallel()
	n, _, _ := pair(t)
	n.shutdownTimeout = "1s"
	n.reload()
	n.signal(syscall.SIGTERM)
	if status := n.wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

// expectUntouched checks that the node's directory holds only its file.
func (n *node) expectUntouched() {
	n.t.Helper()
	if entries, _ := os.ReadDir(n.dir); len(entries) != 1 {
		n.t.Errorf("left %v", entries)
	}
}

func occupy(t *testing.T, address string) {
	t.Helper()
	l, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	for want, spoil := range map[string]func(*node){
		"drainTimeout":  func(n *node) { n.drainTimeout = "soon" },
		"node.metrics":  func(n *node) { occupy(t, n.metrics) },
		"node.stateDir": func(n *node) { n.stateDir = n.file() + "/state" },
		"in use":        func(n *node) { occupy(t, n.listen) },
	} {
		n := newNode(t, newBackend(t, "a"))
		spoil(n)
		n.write()
		if output := expectExit(t, exitFailed, n.args("run"), want); strings.Count(output, "\n") != 1 {
			t.Errorf("want one error, got:\n%s", output)
		}
		n.expectUntouched()
	}
}

func TestASecondLBDIsTurnedAway(t *testing.T) {
	t.Parallel()
	n, toA, _ := pair(t)
	expectExit(t, exitFailed, n.args("run"), "already running")

	other := newNode(t, n.backends...)
	other.stateDir = n.stateDir
	other.write()
	expectExit(t, exitFailed, other.args("run"), "already running", n.stateDir)
	other.expectUntouched()

	n.await("a=ready b=ready")
	expectAlive(t, toA)
}
