package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// shortProbeTimeout has a node notice silent backends sooner than the default does.
	shortProbeTimeout = time.Second
	// cutOffWithin is two lost probes, and then the time that lbd leaves a peer to notice too.
	cutOffWithin = 3*probeInterval + 2*shortProbeTimeout + time.Second

	cutOffReason = "probes from this node reach no backend"
)

var shortProbes = fmt.Sprintf("{type: http, port: %s, interval: %v, timeout: %v, downAfter: %v}", healthPort, probeInterval, shortProbeTimeout, downAfter)

// backNetwork is a second segment, over which a site's nodes reach its backends.
type backNetwork struct {
	*site
	links map[*lab.Host]*lab.Link
}

// addBackNetwork moves the pool from 10.0.0.X to 10.2.0.X. Call it before any node starts.
func (s *site) addBackNetwork() backNetwork {
	s.t.Helper()
	back, segment := backNetwork{s, map[*lab.Host]*lab.Link{}}, s.lab.Segment("back")
	moved := strings.NewReplacer("10.0.0.", "10.2.0.", "fd00::", "fd02::").Replace
	join := func(host *lab.Host, ip string) {
		back.links[host] = segment.Join(host, "eth1", moved(ip)+"/24", moved(twin(ip))+"/64")
	}
	for _, b := range s.backends {
		join(b.host, s.ipOf(b))
	}
	for i := range s.config.members {
		s.config.members[i].ip = moved(s.config.members[i].ip)
	}
	for _, n := range s.nodes {
		join(n.node, n.ip)
		n.node.Sysctl("net/ipv6/conf/eth1/keep_addr_on_down", "1")
		n.config.members = slices.Clone(s.config.members)
		n.config.setPoolKey("health", shortProbes)
	}
	check(s.t, s.lab.Err())
	return back
}

// A pathFault takes a node's path to the backends away.
type pathFault func(backNetwork, *siteNode) (mend func())

func loseEveryFrame(back backNetwork, n *siteNode) func() {
	back.links[n.node].Cut()
	return back.links[n.node].Mend
}

func loseTheCarrier(back backNetwork, n *siteNode) func() {
	back.links[n.node].Unplug()
	return back.links[n.node].Plug
}

// loseTheRoute leaves only the default one, whose router does not know the backends.
func loseTheRoute(_ backNetwork, n *siteNode) func() {
	set := func(state func(netlink.Link) error) {
		check(n.t, n.node.Do(func() error { return state(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth1"}}) }))
	}
	set(netlink.LinkSetDown)
	return func() { set(netlink.LinkSetUp) }
}

func TestClusterMovesTrafficOffANodeThatAloneReachesNoBackend(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		engine engine
		mode   mode
		fault  pathFault
	}{
		{"keepalived,route", vrrp{}, mode{l4.NAT, l4.HookXDP, l4.LeastConn}, loseTheRoute},
		{"keepalived,frames", vrrp{}, mode{l4.DSR, l4.HookTC, l4.LeastConn}, loseEveryFrame},
		{"BIRD,carrier", bgp{}, mode{l4.DSR, l4.HookXDP, l4.LeastConn}, loseTheCarrier},
	} {
		t.Run(c.name+","+c.mode.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.engine, c.mode, 2, 2)
			back, cut, other := s.addBackNetwork(), s.nodes[0], s.nodes[1]
			mesh(s.nodes...)
			s.bringUp(s.nodes...)
			busy, idle := s.open(100), s.open(100)
			awaitTables(patience, slices.Concat(busy, idle), s.nodes...)

			mend, watch := c.fault(back, cut), startStopwatch(t)
			cut.awaitCutOff(other)
			t.Logf("the node was unready after %v", watch.elapsed())
			// These meet the node that is cut off, as long as it has their traffic.
			answers := busy.sendLine(t)
			s.awaitAttracting(other)
			t.Logf("its traffic had moved after %v", watch.elapsed())
			answers()
			slices.Concat(busy, idle, s.open(20)).expectAlive(t, "the move")
			cut.expectNoResets()

			mend()
			cut.awaitPage("/readyz")
			s.awaitSettled(s.nodes...)
			slices.Concat(busy, idle).expectAlive(t, "the path was mended")
			cut.expectNoResets()
			other.expectNoResets()
		})
	}
}

func TestClusterKeepsANodeReadyUnlessAReadyPeerReachesABackend(t *testing.T) {
	t.Parallel()
	s := newSite(t, bgp{}, mode{l4.DSR, l4.HookTC, l4.Maglev}, 2, 2)
	back, cut, other := s.addBackNetwork(), s.nodes[0], s.nodes[1]
	mesh(s.nodes...)
	s.bringUp(s.nodes...)

	moved := s.watchForMoves()
	for _, change := range []func(*lab.Link){(*lab.Link).Cut, (*lab.Link).Mend} {
		for _, b := range s.backends {
			change(back.links[b.host])
		}
		holdReady(cutOffWithin+reaction, s.nodes...)
	}
	if moves := moved(); len(moves) > 0 {
		t.Fatalf("traffic moved as all backends failed and returned: %v", moves)
	}

	loseEveryFrame(back, cut)
	cut.awaitCutOff(other)
	s.awaitAttracting(other)
	moved = s.watchForMoves()
	var successors []*successor
	for _, n := range []*siteNode{other, cut} {
		successors = append(successors, n.upgrades().handOver())
		cut.awaitCutOff(other)
	}
	if moves := moved(); len(moves) > 0 {
		t.Fatalf("traffic moved in a handover: %v", moves)
	}

	check(t, successors[0].Signal(syscall.SIGTERM))
	s.awaitAttracting(cut)
	holdReady(time.Second, cut)
}

// awaitCutOff returns once the node says in every place that only peer reaches the backends.
func (n *siteNode) awaitCutOff(peer *siteNode) {
	n.t.Helper()
	eventually.Succeeds(n.t, patience, func() error {
		if _, err := n.get("/readyz"); err == nil || !strings.Contains(err.Error(), cutOffReason) {
			return errors.Join(fmt.Errorf("%s is not cut off", n), err)
		}
		return nil
	})
	if text := n.mustRun("status"); !strings.Contains(text, cutOffReason+", while those of the peer "+peer.syncAddress()) {
		n.t.Errorf("lbd status does not say why:\n%s", text)
	}
	if got := n.metrics()["lbd_sync_cut_off"]; got != 1 {
		n.t.Errorf("lbd_sync_cut_off is %v", got)
	}
	check(n.t, n.upgrades().logHas(cutOffReason))
	_, err := peer.get("/readyz")
	check(n.t, err)
}

// holdReady fails if any of the nodes is not ready at some time within d.
func holdReady(d time.Duration, nodes ...*siteNode) {
	t := nodes[0].t
	t.Helper()
	startStopwatch(t).hold(t, d, func() (errs error) {
		for _, n := range nodes {
			_, err := n.get("/readyz")
			errs = errors.Join(errs, err)
		}
		return errs
	})
}

// sendLine writes to each connection, and leaves TCP to repeat that until the answers are awaited.
func (cs conns) sendLine(t *testing.T) (awaitAnswers func()) {
	t.Helper()
	const line = "sent across a fault\n"
	for _, c := range cs {
		check(t, c.SetDeadline(time.Now().Add(3*patience)))
		_, err := c.Write([]byte(line))
		check(t, err)
	}
	return func() {
		t.Helper()
		for _, c := range cs {
			if answer, err := c.reader.ReadString('\n'); err != nil || answer != c.backend+" "+line {
				t.Fatalf("the connection from %s to %s read %q: %v", c.LocalAddr(), c.backend, answer, err)
			}
		}
	}
}
