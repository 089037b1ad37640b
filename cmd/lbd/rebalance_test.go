package main

import (
	"testing"

	"github.com/lbd/lbd/internal/eventually"
)

// lopsided starts a node on which b is out until level is called.
func lopsided(t *testing.T, service string) (n *node, level func()) {
	t.Helper()
	b := newBackend(t, "b")
	b.set("[-]shutdown failed")
	n = newNode(t, newBackend(t, "a"), b)
	n.service = service
	n.write()
	return n.start(), func() {
		b.set(healthy)
		n.await("a=ready b=ready")
	}
}

func TestOnlyResetMovesL4Connections(t *testing.T) {
	t.Parallel()
	n, level := lopsided(t, "pool: p")
	var clients []*client
	for range 6 {
		clients = append(clients, n.dial("a"))
	}
	level()

	const table = `web  pool p  l4 connections  skew 2.00 → 1.00

BACKEND  BEFORE  RESET  AFTER
a             6      3      3
b             0      0      3

`
	expectExit(t, 0, n.args("rebalance", "web"), table+"Would reset 3 connections", "Nothing was moved", "--reset")
	expectExit(t, 0, n.args("rebalance", "web", "--reset", "--dry-run"), table+"Would reset 3 connections")
	expectAlive(t, clients...)

	rebalance := n.follow("rebalance", "web", "--reset")
	for _, c := range clients[:3] { // the longest idle
		expectReset(t, c)
		n.dial("b")
	}
	rebalance.expectEnd(0, table+"Reset 3 connections, quietest first.\n")
	expectAlive(t, clients[3:]...)
	expectExit(t, 0, n.args("rebalance", "web", "--reset"), "skew 1.00\n", "Even already")
	expectPhrases(t, n.get("/metrics"), `lbd_l4_resets_total{reason="rebalance"} 3`)
	expectExit(t, exitFailed, n.args("rebalance", "wbe"), `no service is named "wbe"; the running config has web`)
}

func TestRebalanceLeavesAPoolThatFailsOpen(t *testing.T) {
	t.Parallel()
	n, level := lopsided(t, "pool: p")
	clients := []*client{n.dial("a"), n.dial("a")}
	level()
	for _, b := range n.backends {
		b.set("[-]etcd failed")
	}
	n.await("a=draining b=draining")
	expectExit(t, exitFailed, n.args("rebalance", "web", "--reset"), "pool p has no ready backend")
	expectAlive(t, clients...)
}

func TestRebalanceSendsGOAWAYAtL7(t *testing.T) {
	t.Parallel()
	n, level := lopsided(t, "pool: p, l7: {balance: connection}")
	var sessions []*session
	for range 4 {
		sessions = append(sessions, n.connect(nil))
		sessions[len(sessions)-1].expectServedBy("a")
	}
	level()
	expectExit(t, 0, n.args("rebalance", "web", "--dry-run"), "l7 connections  skew 2.00 → 1.00", "Would send GOAWAY to 2 connections.")
	expectPhrases(t, n.get("/metrics"), `lbd_l7_goaways_total{reason="rebalance",service="web"} 0`)

	rebalance := n.follow("rebalance", "web")
	eventually.Contains(t, patience, `lbd_l7_goaways_total{reason="rebalance",service="web"} 2`, func() string { return n.get("/metrics") })
	for range 2 {
		n.connect(nil).expectServedBy("b")
	}
	rebalance.expectEnd(0, "l7 connections  skew 2.00 → 1.00", "Sent GOAWAY to 2 connections.")
}

func TestRebalanceSaysWhichWatchesStay(t *testing.T) {
	t.Parallel()
	n, level := lopsided(t, "pool: p, l7: {}")
	s := n.connect(nil)
	for range 4 {
		resp, err := s.request("/api/v1/pods?watch=true") // without bookmarks, it could not resume
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
	}
	level()
	expectExit(t, 0, n.args("rebalance", "web", "--reset"),
		"watches  skew 2.00\n", "Could not move 2 more: they are under 5 s old, might have to list again", "requests even out by themselves")
	expectPhrases(t, n.get("/metrics"), `lbd_backend_watches{backend="a",pool="p"} 4`, `lbd_pool_skew_ratio{measure="watches",pool="p"} 2`)
}
