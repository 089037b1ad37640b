package cluster

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// proxiedPair is an active node and a standby that sync through wiretaps.
type proxiedPair struct {
	*rig.Site
	active, standby     *rig.SiteNode
	toActive, toStandby *syncProxy
	// held are the connections that are open.
	held rig.Conns
}

func newProxiedPair(t *testing.T, m rig.Mode) *proxiedPair {
	t.Helper()
	s := rig.NewSite(t, rig.VRRP{}, m, 3, 2)
	p := &proxiedPair{Site: s, active: s.Nodes[0], standby: s.Nodes[1]}
	p.toActive, p.toStandby = proxyPeer(p.active, p.standby), proxyPeer(p.standby, p.active)
	s.BringUp(s.Nodes...)
	return p
}

func (p *proxiedPair) awaitAgreement() {
	p.T.Helper()
	p.active.AwaitPeers()
	p.standby.AwaitPeers()
	awaitTables(rig.Patience, p.held, p.active, p.standby)
}

// churn closes the newest connections, and opens as many.
func (p *proxiedPair) churn() {
	p.T.Helper()
	const n = 20
	kept := len(p.held) - n
	p.held[kept:].Close()
	p.held = slices.Concat(p.held[:kept], p.Open(n))
}

// partition returns once each node misses the other. VRRP still passes.
func (p *proxiedPair) partition() (heal func()) {
	p.T.Helper()
	p.toActive.hold()
	p.toStandby.hold()
	awaitPeerLost(p.active)
	awaitPeerLost(p.standby)
	return func() {
		p.toActive.release()
		p.toStandby.release()
	}
}

// failOver moves the addresses to the standby, and leaves both lbds running.
func (p *proxiedPair) failOver() {
	p.T.Helper()
	rig.Check(p.T, p.active.Announcer.Stop(syscall.SIGTERM))
	p.AwaitActive(p.standby)
}

func awaitPeerLost(n *rig.SiteNode) {
	n.T.Helper()
	eventually.Succeeds(n.T, rig.Patience, func() error {
		if n.Metrics().Sum("lbd_sync_peer_up") != 0 {
			return fmt.Errorf("%s still counts its peer as up", n)
		}
		return nil
	})
}

// expectRejection waits until the node has turned down what action brings about.
func expectRejection(n *rig.SiteNode, what string, action func()) {
	n.T.Helper()
	const rejected = "lbd_sync_rejected_total"
	before := n.Metrics().Sum(rejected)
	action()
	eventually.Succeeds(n.T, rig.Patience, func() error {
		if n.Metrics().Sum(rejected) == before {
			return fmt.Errorf("%s has not rejected %s", n, what)
		}
		return nil
	})
	n.T.Logf("%s rejected %s", n, what)
}

func TestClusterBelievesNoBadMessageAndKeepsIdleFlows(t *testing.T) {
	rig.Parallel(t)
	p := newProxiedPair(t, rig.Mode{Forward: l4.DSR, Hook: l4.HookXDP, Balance: l4.LeastConn})
	idle := p.Open(100)
	p.held = slices.Concat(idle, p.Open(20))
	p.awaitAgreement()

	p.replays()
	p.damage()
	p.wrongKey()

	before := p.held
	heal := p.partition()
	p.churn()
	rig.Check(t, listsFlows(p.standby, before))
	if lag := p.standby.Metrics().Sum("lbd_sync_lag_seconds"); lag < 1 {
		t.Errorf("the lag is %vs in a partition that was long enough to be noticed", lag)
	}
	heal()
	p.awaitAgreement()

	// Nothing changes now, so the records are those of the refreshes.
	const periods = 10
	received := func() float64 { return p.standby.Metrics().Sum("lbd_sync_records_total", "received") }
	began, goal := time.Now(), received()+periods*float64(len(p.held))
	eventually.Succeeds(t, rig.Patience, func() error {
		if copyCount := copyCount(p.standby); copyCount < len(p.held) {
			t.Fatalf("the standby has %d copies of %d idle flows", copyCount, len(p.held))
		}
		if got := received(); got < goal {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("the standby has received %v records, want %v", got, goal)
		}
		return nil
	})
	t.Logf("%d more refresh periods took %v", periods, rig.Round(time.Since(began)))
	p.CutOff(p.active, p.standby)
	p.held.ExpectAlive(t, "a long silence and a failover")
	p.standby.ExpectNoResets()
}

// mislead lets the standby hear something bad, and nothing after it that could
// repair its table.
func (p *proxiedPair) mislead(action func()) {
	p.T.Helper()
	p.toStandby.refuse()
	action()
	awaitPeerLost(p.standby)
	rig.Check(p.T, listsFlows(p.standby, p.held))
	rig.Check(p.T, listsFlows(p.active, p.held))
	p.toStandby.admit()
	p.awaitAgreement()
}

// expectDisbelief is [proxiedPair.mislead] with something that the standby must count as rejected.
func (p *proxiedPair) expectDisbelief(what string, action func()) {
	p.T.Helper()
	p.mislead(func() { expectRejection(p.standby, what, action) })
}

// replays are of flows that have closed since, and would come back if believed.
func (p *proxiedPair) replays() {
	t, tap := p.T, p.toStandby
	t.Helper()
	_, earlier := tap.recording()
	p.churn()
	p.awaitAgreement()
	call, answer := tap.recording()
	p.churn()
	p.awaitAgreement()

	p.expectDisbelief("messages that it had heard before", func() {
		tap.tamper(func(piece []byte) ([]byte, bool) { return slices.Concat(answer[len(earlier):], piece), false })
	})
	p.expectDisbelief("the recording of a whole connection", func() {
		tap.replay(answer)
		tap.hangUp()
	})
	expectRejection(p.active, "the recording of a call", func() {
		conn, err := p.ProxyHost.Dial(t.Context(), "tcp", p.active.SyncAddress())
		rig.Check(t, err)
		defer conn.Close()
		playTo(conn, call)
	})
}

func (p *proxiedPair) damage() {
	p.T.Helper()
	tap := p.toStandby
	// A message that breaks off looks as if the peer had died.
	p.mislead(func() {
		tap.tamper(func(piece []byte) ([]byte, bool) { return piece[:len(piece)-1], true })
	})
	p.expectDisbelief("a truncated message that others follow", func() {
		tap.tamper(func(piece []byte) ([]byte, bool) { return piece[:len(piece)-5], false })
	})
	p.expectDisbelief("a flipped bit", func() {
		tap.tamper(func(piece []byte) ([]byte, bool) {
			piece[len(piece)-1] ^= 1
			return piece, false
		})
	})
}

// wrongKey gives it to the node that has flows to tell of.
func (p *proxiedPair) wrongKey() {
	p.T.Helper()
	p.active.SetKey("a key that no other node has\n")
	p.active.Reload()
	awaitPeerLost(p.standby)
	before := p.held
	p.churn()
	for _, n := range p.Nodes {
		expectRejection(n, "a peer with another key", func() {})
	}
	rig.Check(p.T, listsFlows(p.standby, before))
	awaitTables(rig.Patience, p.held, p.active)

	p.active.SetKey(rig.SyncKey)
	p.active.Reload()
	p.awaitAgreement()
}

func TestClusterResetsOnlyWhereTheTrafficIs(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, []rig.Mode{{Forward: l4.NAT, Hook: l4.HookTC, Balance: l4.LeastConn}, {Forward: l4.DSR, Hook: l4.HookXDP, Balance: l4.LeastConn}}, func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		p := newProxiedPair(t, m)
		b1, b2, b3 := p.Backends[0], p.Backends[1], p.Backends[2]
		// misjudge has a node see a backend as down. It still reaches the clients, so
		// any reset that it sent would work.
		misjudge := func(n *rig.SiteNode, b *rig.Backend, who string) {
			t.Helper()
			reveal := p.BlockProbes(b, n)
			n.AwaitBackend(b, rig.Down)
			rig.Sleep(t, 2*time.Second)
			its, _ := p.held.Split(t, b.Name)
			its.ExpectAlive(t, who+" saw their backend as down")
			n.ExpectNoResets()
			reveal()
			n.AwaitBackend(b, rig.Ready)
		}
		p.held = p.Open(120)
		p.awaitAgreement()

		heal := p.partition()
		misjudge(p.standby, b1, "a cut-off standby")
		// The former active cannot learn that the flows have moved.
		p.failOver()
		misjudge(p.active, b2, "a cut-off former active")
		heal()
		p.awaitAgreement()

		// No packet of b3's has reached the standby, unless the machine is so slow
		// that they have been silent for 30 s.
		its, others := p.held.Split(t, b3.Name)
		t.Logf("the node with the traffic holds %d of %s's IPv4 flows as copies", p.standby.Backend(b3.Name).Copies, b3.Name)
		b3.Freeze()
		first, last := its.AwaitResets(t, time.Now())
		t.Logf("%d idle connections to a frozen backend were reset after %v to %v", len(its), rig.Round(first), rig.Round(last))
		others.ExpectAlive(t, "another backend froze")
		p.held = others
		p.awaitAgreement()
	})
}
