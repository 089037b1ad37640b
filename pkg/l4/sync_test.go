package l4_test

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

var syncAddresses = addrPorts("127.0.0.1:9181", "127.0.0.1:9182")

func syncAs(node int) *l4.SyncOptions {
	return &l4.SyncOptions{Listen: syncAddresses[node], Peers: syncAddresses, Key: []byte("sixteen or more bytes")}
}

// pair is two balancers in one namespace. The standby is attached where no client's packet comes.
type pair struct{ active, standby *rig }

func newPair(t *testing.T) pair {
	t.Helper()
	// Peers that come and go draw warnings, so neither has the rig's strict log.
	open := func(r *rig, link string) {
		r.opts = l4.Options{Hook: l4.HookTC, Interfaces: []string{link}, PinDir: labtest.BPFFS(t), MaxFlows: 4096, Logger: slog.New(slog.DiscardHandler)}
		r.open(t)
		t.Cleanup(func() {
			must(t, r.Close())
			must(t, l4.Detach(r.opts.PinDir))
		})
	}
	n := newNetwork(t)
	p := pair{&rig{network: n}, &rig{network: n}}
	for _, m := range []*machine{n.one, n.two} {
		p.active.serve(t, m, m.String(), append(m.both(port), dsrVIP.both(port)...)...)
	}
	p.active.holdVIPs(t)
	open(p.active, "eth0")
	open(p.standby, "eth1")
	return p
}

func (p pair) start(t *testing.T, active, standby l4.Service) {
	t.Helper()
	p.active.apply(t, active)
	p.standby.apply(t, standby)
	must(t, p.active.Sync(syncAs(0)))
	must(t, p.standby.Sync(syncAs(1)))
}

func (r *rig) awaitCopies(t *testing.T, want int) {
	t.Helper()
	eventually.True(t, patience, fmt.Sprint("there are ", want, " copies"), func() bool { return r.stats(t).Sync.Copies == want })
}

func (r *rig) backend(t *testing.T, address netip.AddrPort) l4.BackendStats {
	t.Helper()
	for _, backend := range r.stats(t).Backends {
		if backend.Address == address {
			return backend
		}
	}
	return l4.BackendStats{}
}

func (r *rig) awaitSilence(t *testing.T, d time.Duration) {
	t.Helper()
	eventually.True(t, patience, "the flows are silent", func() bool {
		for flow, err := range r.Flows("") {
			if must(t, err); flow.Idle < d {
				return false
			}
		}
		return true
	})
}

func TestOnlyTheNodeThatGetsAFlowsPacketsResetsIt(t *testing.T) {
	p := newPair(t)
	s, down := service(l4.DSR, p.active.one), service(l4.DSR, p.active.one)
	change(down, p.active.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
	p.start(t, s, s)
	conns := []*conn{p.active.client.reach(t, "one", l4.TCP, s.Listen[0]), p.active.far.reach(t, "one", l4.TCP, s.Listen[1])}
	p.standby.awaitCopies(t, len(conns))

	p.standby.awaitSilence(t, 2*time.Second)
	before := p.active.backend(t, s.Backends[0].Address).Packets
	p.standby.apply(t, down)
	eventually.True(t, patience, "the client answers the standby's question", func() bool { return p.active.backend(t, s.Backends[0].Address).Packets > before })
	expectAlive(t, conns...)
	p.standby.apply(t, s)

	p.active.awaitSilence(t, 2*time.Second)
	p.active.apply(t, down)
	p.active.apply(t, service(l4.DSR)) // as a caller does with a backend that had left its config
	p.active.expectReset(t, conns...)
	expectEqual(t, "resets for a backend that is down", p.active.stats(t).Resets[l4.ResetDown], uint64(len(conns)))
	expectEqual(t, "the standby's resets", p.standby.stats(t).Resets[l4.ResetDown], 0)
	p.standby.awaitCopies(t, 0)
}

func TestACutOffStandbyKeepsItsCopiesWhileTheirBackendMayReturn(t *testing.T) {
	l4.SetGiveUpAfter(t, time.Nanosecond)
	p := newPair(t)
	s, down := service(l4.DSR, p.active.one), service(l4.DSR, p.active.one)
	change(down, p.active.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
	p.start(t, s, s)
	c := p.active.client.reach(t, "one", l4.TCP, s.Listen[0])
	p.standby.awaitCopies(t, 1)
	must(t, p.active.Sync(nil))

	p.standby.apply(t, down)
	p.standby.awaitSilence(t, 4*time.Second) // two upkeeps after it was first asked
	expectEqual(t, "copies", p.standby.stats(t).Sync.Copies, 1)

	p.standby.apply(t, service(l4.DSR))
	eventually.True(t, patience, "the copy has gone with its backend", func() bool { return p.standby.stats(t).Flows == 0 })
	expectAlive(t, c)
}

func TestPeerOnlyBackendsAreAddedTogether(t *testing.T) {
	p := newPair(t)
	s := service(l4.DSR, p.active.one)
	p.standby.apply(t, s)
	var peerOnly []netip.AddrPort
	for i := range 1000 {
		peerOnly = append(peerOnly, place{front, 12}.at(ipv4, uint16(1000+i)))
	}
	l4.AddPeerOnly(p.standby.Balancer, s.Listen[0], peerOnly)
	expectEqual(t, "backends", len(p.standby.stats(t).Backends), len(s.Backends)+len(peerOnly))

	// dsr cannot reach the last, which must not keep the others out.
	l4.AddPeerOnly(p.standby.Balancer, s.Listen[0], append(p.active.two.both(port), p.active.far.at(ipv4, port)))
	expectEqual(t, "backends", len(p.standby.stats(t).Backends), len(s.Backends)+len(peerOnly)+2)
}

func TestAPeerOnlyBackendLastsAsLongAsItsFlows(t *testing.T) {
	p := newPair(t)
	theirs, ours := service(l4.DSR, p.active.one), service(l4.DSR, p.active.two)
	p.start(t, theirs, ours)
	c := p.active.client.reach(t, "one", l4.TCP, theirs.Listen[0])
	p.standby.awaitCopies(t, 1)

	address := theirs.Backends[0].Address
	p.standby.apply(t, ours)
	expectEqual(t, "the peer-only backend", p.standby.backend(t, address), l4.BackendStats{Service: ours.Name, Address: address, Connections: 1, Copies: 1, Guest: true})
	for flow, err := range p.standby.Flows("") {
		if must(t, err); !flow.Copy || flow.Client != c.from() || flow.Backend != address {
			t.Errorf("the standby lists %+v", flow)
		}
	}

	must(t, c.Close())
	eventually.True(t, patience, "the peer-only backend has gone", func() bool { return !p.standby.backend(t, address).Guest })

	p.standby.apply(t)
	p.active.client.reach(t, "one", l4.TCP, theirs.Listen[0])
	eventually.True(t, patience, "a flow without a service is counted", func() bool { return p.standby.stats(t).Sync.Skipped["no_service"] > 0 })
}

func TestSyncSurvivesBadOptionsAndASuspension(t *testing.T) {
	p := newPair(t)
	s := service(l4.DSR, p.active.one)
	p.start(t, s, s)
	eventually.True(t, patience, "the standby has joined", p.standby.Joined)

	short := syncAs(1)
	short.Key = []byte("short")
	expectError(t, p.standby.Sync(short), "at least 16")
	expectError(t, p.standby.Sync(syncAs(0)), "address already in use")
	p.active.client.reach(t, "one", l4.TCP, s.Listen[0])
	p.standby.awaitCopies(t, 1)

	p.standby.Suspend()
	free, err := net.Listen("tcp", syncAddresses[1].String())
	must(t, err)
	must(t, free.Close())
	received := p.standby.stats(t).Sync.Received
	p.active.client.reach(t, "one", l4.TCP, s.Listen[0])
	must(t, p.standby.Resume())
	if stats := p.standby.stats(t).Sync; received == 0 || stats.Received < received || !p.standby.Joined() {
		t.Errorf("after %d records and a suspension: %+v, joined %v", received, stats, p.standby.Joined())
	}
	p.standby.awaitCopies(t, 2)

	must(t, p.standby.Sync(nil))
	if stats := p.standby.stats(t).Sync; stats != nil {
		t.Errorf("without sync, its statistics are %+v", stats)
	}
}

func TestSyncBeforeTheFirstApplyTakesThePortAndWaits(t *testing.T) {
	p := newPair(t)
	s := service(l4.DSR, p.active.one)
	must(t, p.active.Sync(syncAs(0)))
	expectError(t, p.standby.Sync(syncAs(0)), "address already in use")
	expectEqual(t, "joined after a refused Sync", p.standby.Joined(), true)

	must(t, p.standby.Sync(syncAs(1)))
	p.active.apply(t, s)
	p.active.client.reach(t, "one", l4.TCP, s.Listen[0])
	expectError(t, p.standby.Apply([]l4.Service{s, s}), s.Name)
	expectEqual(t, "joined before an Apply has succeeded", p.standby.Joined(), false)
	expectEqual(t, "records received", p.standby.stats(t).Sync.Received, 0)

	p.standby.apply(t, s)
	p.standby.awaitCopies(t, 1)
	eventually.True(t, patience, "the standby has joined", p.standby.Joined)
}

func TestSyncThatEndsBeforeTheFirstApplyFreesThePort(t *testing.T) {
	p := newPair(t)
	must(t, p.active.Sync(syncAs(0)))
	must(t, p.active.Sync(nil))
	expectEqual(t, "joined without sync", p.active.Joined(), true)
	must(t, p.standby.Sync(syncAs(0)))
	must(t, p.standby.Close())
	must(t, p.active.Sync(syncAs(0)))
}

func TestAPauseInCopyingDoesNotCountAsHavingJoined(t *testing.T) {
	p := newPair(t)
	must(t, p.standby.Sync(syncAs(1)))
	began := time.Now()
	p.standby.apply(t, service(l4.DSR, p.active.one))
	p.standby.Suspend()
	if p.standby.Joined() && time.Since(began) < 5*time.Second {
		t.Error("it has joined without its peer's flows")
	}
	must(t, p.standby.Resume())
}
