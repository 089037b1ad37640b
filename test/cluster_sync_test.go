package test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// tappedPair is an active node and a standby that sync through wiretaps.
type tappedPair struct {
	*site
	active, standby     *siteNode
	toActive, toStandby *wiretap
	// held are the connections that are open.
	held conns
}

func newTappedPair(t *testing.T, m mode) *tappedPair {
	t.Helper()
	s := newSite(t, vrrp{}, m, 3, 2)
	p := &tappedPair{site: s, active: s.nodes[0], standby: s.nodes[1]}
	p.toActive, p.toStandby = p.active.tapPeer(p.standby), p.standby.tapPeer(p.active)
	s.bringUp(s.nodes...)
	return p
}

func (p *tappedPair) awaitAgreement() {
	p.t.Helper()
	p.active.awaitPeers()
	p.standby.awaitPeers()
	awaitTables(patience, p.held, p.active, p.standby)
}

// churn closes the newest connections, and opens as many.
func (p *tappedPair) churn() {
	p.t.Helper()
	const n = 20
	kept := len(p.held) - n
	p.held[kept:].close()
	p.held = slices.Concat(p.held[:kept], p.open(n))
}

// partition returns once each node misses the other. VRRP still passes.
func (p *tappedPair) partition() (heal func()) {
	p.t.Helper()
	p.toActive.hold()
	p.toStandby.hold()
	p.active.awaitPeerLost()
	p.standby.awaitPeerLost()
	return func() {
		p.toActive.release()
		p.toStandby.release()
	}
}

// failOver moves the addresses to the standby, and leaves both lbds running.
func (p *tappedPair) failOver() {
	p.t.Helper()
	check(p.t, p.active.engine.Stop(syscall.SIGTERM))
	p.awaitAttracting(p.standby)
}

func (n *siteNode) awaitPeerLost() {
	n.t.Helper()
	eventually.Succeeds(n.t, patience, func() error {
		if n.metrics().sum("lbd_sync_peer_up") != 0 {
			return fmt.Errorf("%s still counts its peer as up", n)
		}
		return nil
	})
}

// expectRejection waits until the node has turned down what action brings about.
func (n *siteNode) expectRejection(what string, action func()) {
	n.t.Helper()
	const rejected = "lbd_sync_rejected_total"
	before := n.metrics().sum(rejected)
	action()
	eventually.Succeeds(n.t, patience, func() error {
		if n.metrics().sum(rejected) == before {
			return fmt.Errorf("%s has not rejected %s", n, what)
		}
		return nil
	})
	n.t.Logf("%s rejected %s", n, what)
}

func TestClusterBelievesNoBadMessageAndKeepsIdleFlows(t *testing.T) {
	t.Parallel()
	p := newTappedPair(t, mode{l4.DSR, l4.HookXDP, l4.LeastConn})
	idle := p.open(100)
	p.held = slices.Concat(idle, p.open(20))
	p.awaitAgreement()

	p.replays()
	p.damage()
	p.wrongKey()

	before := p.held
	heal := p.partition()
	p.churn()
	check(t, p.standby.has(before))
	if lag := p.standby.metrics().sum("lbd_sync_lag_seconds"); lag < 1 {
		t.Errorf("the lag is %vs in a partition that was long enough to be noticed", lag)
	}
	heal()
	p.awaitAgreement()

	// Nothing changes now, so the records are those of the refreshes.
	const periods = 10
	received := func() float64 { return p.standby.metrics().sum("lbd_sync_records_total", "received") }
	began, goal := time.Now(), received()+periods*float64(len(p.held))
	eventually.Succeeds(t, patience, func() error {
		if copies := p.standby.copies(); copies < len(p.held) {
			t.Fatalf("the standby has %d copies of %d idle flows", copies, len(p.held))
		}
		if got := received(); got < goal {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("the standby has received %v records, want %v", got, goal)
		}
		return nil
	})
	t.Logf("%d more refresh periods took %v", periods, ms(time.Since(began)))
	p.cutOff(p.active, p.standby)
	p.held.expectAlive(t, "a long silence and a failover")
	p.standby.expectNoResets()
}

// mislead lets the standby hear something bad, and nothing after it that could
// repair its table.
func (p *tappedPair) mislead(action func()) {
	p.t.Helper()
	p.toStandby.refuse()
	action()
	p.standby.awaitPeerLost()
	check(p.t, p.standby.has(p.held))
	check(p.t, p.active.has(p.held))
	p.toStandby.admit()
	p.awaitAgreement()
}

// expectDisbelief is [tappedPair.mislead] with something that the standby must count as rejected.
func (p *tappedPair) expectDisbelief(what string, action func()) {
	p.t.Helper()
	p.mislead(func() { p.standby.expectRejection(what, action) })
}

// replays are of flows that have closed since, and would come back if believed.
func (p *tappedPair) replays() {
	t, tap := p.t, p.toStandby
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
		tap.impersonate(answer)
		tap.hangUp()
	})
	p.active.expectRejection("the recording of a call", func() {
		conn, err := p.taps.Dial(t.Context(), "tcp", p.active.syncAddress())
		check(t, err)
		defer conn.Close()
		playTo(conn, call)
	})
}

func (p *tappedPair) damage() {
	p.t.Helper()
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
func (p *tappedPair) wrongKey() {
	p.t.Helper()
	p.active.setKey("a key that no other node has\n")
	p.active.reload()
	p.standby.awaitPeerLost()
	before := p.held
	p.churn()
	for _, n := range p.nodes {
		n.expectRejection("a peer with another key", func() {})
	}
	check(p.t, p.standby.has(before))
	awaitTables(patience, p.held, p.active)

	p.active.setKey(syncKey)
	p.active.reload()
	p.awaitAgreement()
}

func TestClusterResetsOnlyWhereTheTrafficIs(t *testing.T) {
	t.Parallel()
	inModes(t, []mode{{l4.NAT, l4.HookTC, l4.LeastConn}, {l4.DSR, l4.HookXDP, l4.LeastConn}}, func(t *testing.T, m mode) {
		t.Parallel()
		p := newTappedPair(t, m)
		b1, b2, b3 := p.backends[0], p.backends[1], p.backends[2]
		// misjudge has a node see a backend as down. It still reaches the clients, so
		// any reset that it sent would work.
		misjudge := func(n *siteNode, b *backend, who string) {
			t.Helper()
			reveal := p.hide(b, n)
			n.awaitBackend(b, down)
			letPass(t, 2*time.Second)
			its, _ := p.held.split(t, b.name)
			its.expectAlive(t, who+" saw their backend as down")
			n.expectNoResets()
			reveal()
			n.awaitBackend(b, ready)
		}
		p.held = p.open(120)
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
		its, others := p.held.split(t, b3.name)
		t.Logf("the node with the traffic holds %d of %s's IPv4 flows as copies", p.standby.backend(b3.name).Copies, b3.name)
		b3.freeze()
		first, last := its.awaitResets(t, time.Now())
		t.Logf("%d idle connections to a frozen backend were reset after %v to %v", len(its), ms(first), ms(last))
		others.expectAlive(t, "another backend froze")
		p.held = others
		p.awaitAgreement()
	})
}
