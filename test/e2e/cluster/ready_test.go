package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestClusterSendsTrafficOnlyToNodesThatServe(t *testing.T) {
	rig.Parallel(t)
	for name, e := range map[string]rig.Announcer{"keepalived": rig.VRRP{}, "BIRD": rig.BGP{}} {
		t.Run(name, func(t *testing.T) {
			rig.Parallel(t)
			s := rig.NewSite(t, e, rig.Modes[3], 2, 2)
			first, joining := s.Nodes[0], s.Nodes[1]
			rig.Mesh(s.Nodes...)
			for _, n := range s.Nodes {
				n.Config.Web = append(slices.Clone(n.Config.Service), "forward: dsr", "l7: {balance: request}")
			}

			startAlone(s, first)
			held := s.Open(200)
			join(s, joining, first, held)
			failOverL7(s, first, joining)
			held.ExpectAlive(t, "a node joined, and the other was cut off and came back")

			active := s.AwaitSettled(s.Nodes...)
			successor := disturb(s, active[0])
			held.ExpectAlive(t, "restarts and a handover")
			survive(t, held[:20], "lbd is dead", func() { kill(s, active[0], successor) })
			held.ExpectAlive(t, "lbd died")
		})
	}
}

// startAlone starts a node whose peer is absent.
func startAlone(s *rig.Site, n *rig.SiteNode) {
	s.T.Helper()
	n.Launch()
	s.Announcer.Start(n)
	n.AwaitPage("/livez")
	startTrickle := rig.StartStopwatch(s.T)
	n.AwaitReady()
	waited := startTrickle.Elapsed()
	s.T.Logf("a node waited %v for an absent peer", waited)
	if waited > rig.JoinLimit+rig.ReactionMargin {
		s.T.Errorf("want at most %v", rig.JoinLimit)
	}
	s.AwaitActive(n)
}

// join starts a node whose peer is slow to answer.
func join(s *rig.Site, n, peer *rig.SiteNode, held rig.Conns) {
	s.T.Helper()
	tap := proxyPeer(n, peer)
	tap.hold()
	began := time.Now()
	n.Launch()
	s.Announcer.Start(n)
	n.AwaitPage("/livez")
	rig.StartStopwatch(s.T).ExpectUntil(s.T, 2*time.Second, func() error {
		_, unready := n.Get("/readyz")
		counts := s.Announcer.IsUp(n)
		switch {
		case time.Since(began) >= rig.JoinLimit: // The machine is that slow, and the node may have given up.
			return nil
		case unready == nil:
			return errors.New("a node is ready before it has its peer's flows")
		case counts:
			return errors.New("the engine counts on a node that is not ready")
		}
		return nil
	})
	tap.release()

	n.AwaitReady()
	copyCount, took := copyCount(n), time.Since(began)
	s.T.Logf("a joining node was ready after %v, with %d copies", rig.Round(took), copyCount)
	if copyCount != len(held) && took < rig.JoinLimit {
		s.T.Errorf("want %d copies", len(held))
	}
	s.AwaitSettled(s.Nodes...)
	peer.AwaitPeers()
}

// failOverL7 cuts a node off under L7 connections, and brings it back.
func failOverL7(s *rig.Site, n, other *rig.SiteNode) {
	t := s.T
	t.Helper()
	byAddress := map[string]net.Conn{}
	for range 30 {
		c, err := s.Client.Dial(t.Context(), "tcp", net.JoinHostPort(s.Config.VIP, rig.WebPort))
		rig.Check(t, err)
		defer c.Close()
		rig.Check(t, bareRequest(c))
		byAddress[c.LocalAddr().String()] = c
	}
	flows := n.Flows("web")
	if len(flows) == 0 {
		t.Fatalf("%s has no L7 connection", n)
	}

	s.CutOff(n, other)
	var longest time.Duration
	for _, flow := range flows {
		startTrickle := rig.StartStopwatch(t)
		if err := bareRequest(byAddress[flow.Client.String()]); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("an L7 connection of a node that is cut off got %v, want a reset", err)
		}
		longest = max(longest, startTrickle.Elapsed())
	}
	t.Logf("%d L7 connections of a node that is cut off were reset within %v of their next request", len(flows), longest)
	if longest > time.Second {
		t.Error("want it at once")
	}
	s.Connect(rig.WebOptions{}).MustPost(t)

	n.Link.Mend()
	s.AwaitSettled(s.Nodes...)
	n.AwaitPeers()
	other.AwaitPeers()
}

// bareRequest does without an HTTP client, whose reader would meet a reset first and hide it.
func bareRequest(c net.Conn) error {
	if err := c.SetDeadline(time.Now().Add(rig.ReplyTimeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(c, "HEAD / HTTP/1.1\r\nHost: site\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(c), &http.Request{Method: http.MethodHead})
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// disturb makes every backend unready for longer than a dead lbd is borne with.
// Meanwhile it restarts a node's lbd and hands it over. No traffic may move.
func disturb(s *rig.Site, n *rig.SiteNode) *rig.Successor {
	t := s.T
	t.Helper()
	active := s.ActiveNodes(s.Config.VIP)
	moved := watchForMoves(s)
	for _, b := range s.Backends {
		b.TurnUnready()
	}
	for _, each := range s.Nodes {
		each.AwaitState(rig.Draining, "b1", "b2")
	}
	unready := rig.StartStopwatch(t)

	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		began := time.Now()
		_ = n.LBD.Stop(signal) // SIGKILL is reported as an error.
		n.Launch()
		n.AwaitReady()
		t.Logf("lbd was %v, and ready again after %v", signal, rig.Round(time.Since(began)))
		// The engine gets to see that.
		rig.Sleep(t, 1500*time.Millisecond)
	}
	next := n.Upgrades().HandOver()
	unready.ExpectUntil(t, rig.DeadLimit+rig.ReactionMargin, func() error { return nil })

	rig.Check(t, s.HasActive(active...))
	if moves := moved(); len(moves) > 0 {
		t.Fatalf("traffic moved: %v", moves)
	}
	return next
}

// watchForMoves records what the kernel says of the listen addresses on the
// nodes and of the router's routes to them, however briefly any is gone.
func watchForMoves(s *rig.Site) (stop func() []string) {
	s.T.Helper()
	done := make(chan struct{})
	var moves []string
	var mu sync.Mutex
	note := func(ip net.IP, what string) {
		mu.Lock()
		defer mu.Unlock()
		if ip.String() == s.Config.VIP || ip.String() == s.Config.VIP6 {
			moves = append(moves, fmt.Sprint(what, " ", ip))
		}
	}
	for _, n := range s.Nodes {
		updates := make(chan netlink.AddrUpdate)
		rig.Check(s.T, n.Node.Do(func() error { return netlink.AddrSubscribe(updates, done) }))
		go func() {
			for update := range updates {
				if !update.NewAddr {
					note(update.LinkAddress.IP, n.String()+" lost")
				}
			}
		}()
	}
	routes := make(chan netlink.RouteUpdate)
	rig.Check(s.T, s.Router.Do(func() error { return netlink.RouteSubscribe(routes, done) }))
	go func() {
		for update := range routes {
			if update.Dst != nil {
				note(update.Dst.IP, "the router changed its route to")
			}
		}
	}()
	return func() []string {
		close(done)
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(moves)
	}
}

// kill ends a node's lbd, and waits until the other node has all the traffic.
func kill(s *rig.Site, n *rig.SiteNode, lbd *rig.Successor) {
	s.T.Helper()
	rig.Check(s.T, lbd.Kill())
	startTrickle := rig.StartStopwatch(s.T)
	s.AwaitActive(s.Nodes[1-slices.Index(s.Nodes, n)])
	took := startTrickle.Elapsed()
	s.T.Logf("a dead lbd attracted traffic for %v", took)
	if took > rig.DeadLimit+rig.ReactionMargin {
		s.T.Errorf("want at most %v", rig.DeadLimit)
	}
}
