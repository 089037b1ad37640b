package cluster

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// backNetwork is a second segment, over which a site's nodes reach its backends.
type backNetwork struct {
	*rig.Site
	links map[*lab.Host]*lab.Link
}

// addBackNetwork moves the pool from 10.0.0.X to 10.2.0.X. Call it before any node starts.
func addBackNetwork(s *rig.Site) backNetwork {
	s.T.Helper()
	back, segment := backNetwork{s, map[*lab.Host]*lab.Link{}}, s.Lab.Segment("back")
	moved := strings.NewReplacer("10.0.0.", "10.2.0.", "fd00::", "fd02::").Replace
	join := func(host *lab.Host, ip string) {
		back.links[host] = segment.Join(host, "eth1", moved(ip)+"/24", moved(rig.IPv6Of(ip))+"/64")
	}
	for _, b := range s.Backends {
		join(b.Host, s.IPOf(b))
	}
	for i := range s.Config.Members {
		s.Config.Members[i].IP = moved(s.Config.Members[i].IP)
	}
	for _, n := range s.Nodes {
		join(n.Node, n.IP)
		n.Node.Sysctl("net/ipv6/conf/eth1/keep_addr_on_down", "1")
		n.Config.Members = slices.Clone(s.Config.Members)
		n.Config.SetPoolKey("health", rig.ShortProbes)
	}
	rig.Check(s.T, s.Lab.Err())
	return back
}

// A pathFault takes a node's path to the backends away.
type pathFault func(backNetwork, *rig.SiteNode) (mend func())

func loseEveryFrame(back backNetwork, n *rig.SiteNode) func() {
	back.links[n.Node].Cut()
	return back.links[n.Node].Mend
}

func loseTheCarrier(back backNetwork, n *rig.SiteNode) func() {
	back.links[n.Node].Unplug()
	return back.links[n.Node].Plug
}

// loseTheRoute leaves only the default one, whose router does not know the backends.
func loseTheRoute(_ backNetwork, n *rig.SiteNode) func() {
	set := func(state func(netlink.Link) error) {
		rig.Check(n.T, n.Node.Do(func() error { return state(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth1"}}) }))
	}
	set(netlink.LinkSetDown)
	return func() { set(netlink.LinkSetUp) }
}

func TestClusterMovesTrafficOffANodeThatAloneReachesNoBackend(t *testing.T) {
	rig.Parallel(t)
	for _, c := range []struct {
		name   string
		engine rig.Announcer
		mode   rig.Mode
		fault  pathFault
	}{
		{"keepalived,route", rig.VRRP{}, rig.Mode{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn}, loseTheRoute},
		{"keepalived,frames", rig.VRRP{}, rig.Mode{Forward: l4.DSR, Hook: l4.HookTC, Balance: l4.LeastConn}, loseEveryFrame},
		{"BIRD,carrier", rig.BGP{}, rig.Mode{Forward: l4.DSR, Hook: l4.HookXDP, Balance: l4.LeastConn}, loseTheCarrier},
	} {
		t.Run(c.name+","+c.mode.String(), func(t *testing.T) {
			rig.Parallel(t)
			s := rig.NewSite(t, c.engine, c.mode, 2, 2)
			back, cut, other := addBackNetwork(s), s.Nodes[0], s.Nodes[1]
			rig.Mesh(s.Nodes...)
			s.BringUp(s.Nodes...)
			busy, idle := s.Open(100), s.Open(100)
			awaitTables(rig.Patience, slices.Concat(busy, idle), s.Nodes...)

			mend, startTrickle := c.fault(back, cut), rig.StartStopwatch(t)
			cut.AwaitCutOff(other)
			t.Logf("the node was unready after %v", startTrickle.Elapsed())
			// These meet the node that is cut off, as long as it has their traffic.
			answers := sendLine(t, busy)
			s.AwaitActive(other)
			t.Logf("its traffic had moved after %v", startTrickle.Elapsed())
			answers()
			slices.Concat(busy, idle, s.Open(20)).ExpectAlive(t, "the move")
			cut.ExpectNoResets()

			mend()
			cut.AwaitPage("/readyz")
			s.AwaitSettled(s.Nodes...)
			slices.Concat(busy, idle).ExpectAlive(t, "the path was mended")
			cut.ExpectNoResets()
			other.ExpectNoResets()
		})
	}
}

func TestClusterKeepsANodeReadyUnlessAReadyPeerReachesABackend(t *testing.T) {
	rig.Parallel(t)
	s := rig.NewSite(t, rig.BGP{}, rig.Mode{Forward: l4.DSR, Hook: l4.HookTC, Balance: l4.Maglev}, 2, 2)
	back, cut, other := addBackNetwork(s), s.Nodes[0], s.Nodes[1]
	rig.Mesh(s.Nodes...)
	s.BringUp(s.Nodes...)

	moved := watchForMoves(s)
	for _, change := range []func(*lab.Link){(*lab.Link).Cut, (*lab.Link).Mend} {
		for _, b := range s.Backends {
			change(back.links[b.Host])
		}
		rig.ExpectReadyFor(rig.CutOffWithin+rig.ReactionMargin, s.Nodes...)
	}
	if moves := moved(); len(moves) > 0 {
		t.Fatalf("traffic moved as all backends failed and returned: %v", moves)
	}

	loseEveryFrame(back, cut)
	cut.AwaitCutOff(other)
	s.AwaitActive(other)
	moved = watchForMoves(s)
	var successors []*rig.Successor
	for _, n := range []*rig.SiteNode{other, cut} {
		successors = append(successors, n.Upgrades().HandOver())
		cut.AwaitCutOff(other)
	}
	if moves := moved(); len(moves) > 0 {
		t.Fatalf("traffic moved in a handover: %v", moves)
	}

	rig.Check(t, successors[0].Signal(syscall.SIGTERM))
	s.AwaitActive(cut)
	rig.ExpectReadyFor(time.Second, cut)
}

// sendLine writes to each connection, and leaves TCP to repeat that until the answers are awaited.
func sendLine(t *testing.T, cs rig.Conns) (awaitAnswers func()) {
	t.Helper()
	const line = "sent across a fault\n"
	for _, c := range cs {
		rig.Check(t, c.SetDeadline(time.Now().Add(3*rig.Patience)))
		_, err := c.Write([]byte(line))
		rig.Check(t, err)
	}
	return func() {
		t.Helper()
		for _, c := range cs {
			if answer, err := c.Reader.ReadString('\n'); err != nil || answer != c.Backend+" "+line {
				t.Fatalf("the connection from %s to %s read %q: %v", c.LocalAddr(), c.Backend, answer, err)
			}
		}
	}
}
