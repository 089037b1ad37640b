package test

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
)

const (
	// joinLimit is how long a node waits for an absent peer.
	joinLimit = 5 * time.Second
	// deadLimit is how long a dead lbd may attract traffic.
	deadLimit = 10 * time.Second
	// reaction is what a test allows beyond either, for the news to spread.
	reaction = 1500 * time.Millisecond
)

func TestClusterSendsTrafficOnlyToNodesThatServe(t *testing.T) {
	t.Parallel()
	for name, e := range map[string]engine{"keepalived": vrrp{}, "BIRD": bgp{}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, e, modes[3], 2, 2)
			first, joining := s.nodes[0], s.nodes[1]
			mesh(s.nodes...)
			for _, n := range s.nodes {
				n.config.web = append(slices.Clone(n.config.service), "forward: dsr", "l7: {balance: request}")
			}

			s.startAlone(first)
			held := s.open(200)
			s.join(joining, first, held)
			s.failOverL7(first, joining)
			held.expectAlive(t, "a node joined, and the other was cut off and came back")

			attracting := s.awaitSettled(s.nodes...)
			successor := s.disturb(attracting[0])
			held.expectAlive(t, "restarts and a handover")
			held[:20].survive(t, "lbd is dead", func() { s.kill(attracting[0], successor) })
			held.expectAlive(t, "lbd died")
		})
	}
}

// startAlone starts a node whose peer is absent.
func (s *site) startAlone(n *siteNode) {
	s.t.Helper()
	n.launch()
	s.engine.start(n)
	n.awaitPage("/livez")
	watch := startStopwatch(s.t)
	n.awaitReady()
	waited := watch.elapsed()
	s.t.Logf("a node waited %v for an absent peer", waited)
	if waited > joinLimit+reaction {
		s.t.Errorf("want at most %v", joinLimit)
	}
	s.awaitAttracting(n)
}

// join starts a node whose peer is slow to answer.
func (s *site) join(n, peer *siteNode, held conns) {
	s.t.Helper()
	tap := n.tapPeer(peer)
	tap.hold()
	began := time.Now()
	n.launch()
	s.engine.start(n)
	n.awaitPage("/livez")
	startStopwatch(s.t).hold(s.t, 2*time.Second, func() error {
		_, unready := n.get("/readyz")
		counts := s.engine.counts(n)
		switch {
		case time.Since(began) >= joinLimit: // The machine is that slow, and the node may have given up.
			return nil
		case unready == nil:
			return errors.New("a node is ready before it has its peer's flows")
		case counts:
			return errors.New("the engine counts on a node that is not ready")
		}
		return nil
	})
	tap.release()

	n.awaitReady()
	copies, took := n.copies(), time.Since(began)
	s.t.Logf("a joining node was ready after %v, with %d copies", ms(took), copies)
	if copies != len(held) && took < joinLimit {
		s.t.Errorf("want %d copies", len(held))
	}
	s.awaitSettled(s.nodes...)
	peer.awaitPeers()
}

// failOverL7 cuts a node off under L7 connections, and brings it back.
func (s *site) failOverL7(n, other *siteNode) {
	t := s.t
	t.Helper()
	byAddress := map[string]net.Conn{}
	for range 30 {
		c, err := s.client.Dial(t.Context(), "tcp", net.JoinHostPort(s.config.vip, webPort))
		check(t, err)
		defer c.Close()
		check(t, bareRequest(c))
		byAddress[c.LocalAddr().String()] = c
	}
	flows := n.flows("web")
	if len(flows) == 0 {
		t.Fatalf("%s has no L7 connection", n)
	}

	s.cutOff(n, other)
	var longest time.Duration
	for _, flow := range flows {
		watch := startStopwatch(t)
		if err := bareRequest(byAddress[flow.Client.String()]); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("an L7 connection of a node that is cut off got %v, want a reset", err)
		}
		longest = max(longest, watch.elapsed())
	}
	t.Logf("%d L7 connections of a node that is cut off were reset within %v of their next request", len(flows), longest)
	if longest > time.Second {
		t.Error("want it at once")
	}
	s.connect(caller{}).mustPost(t)

	n.link.Mend()
	s.awaitSettled(s.nodes...)
	n.awaitPeers()
	other.awaitPeers()
}

// bareRequest does without an HTTP client, whose reader would meet a reset first and hide it.
func bareRequest(c net.Conn) error {
	if err := c.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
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
func (s *site) disturb(n *siteNode) *successor {
	t := s.t
	t.Helper()
	attracting := s.attracting(s.config.vip)
	moved := s.watchForMoves()
	for _, b := range s.backends {
		b.turnUnready()
	}
	for _, each := range s.nodes {
		each.awaitState(draining, "b1", "b2")
	}
	unready := startStopwatch(t)

	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		began := time.Now()
		_ = n.lbd.Stop(signal) // SIGKILL is reported as an error.
		n.launch()
		n.awaitReady()
		t.Logf("lbd was %v, and ready again after %v", signal, ms(time.Since(began)))
		// The engine gets to see that.
		letPass(t, 1500*time.Millisecond)
	}
	next := n.upgrades().handOver()
	unready.hold(t, deadLimit+reaction, func() error { return nil })

	check(t, s.attracts(attracting...))
	if moves := moved(); len(moves) > 0 {
		t.Fatalf("traffic moved: %v", moves)
	}
	return next
}

// watchForMoves records what the kernel says of the listen addresses on the
// nodes and of the router's routes to them, however briefly any is gone.
func (s *site) watchForMoves() (stop func() []string) {
	s.t.Helper()
	done := make(chan struct{})
	var moves []string
	var mu sync.Mutex
	note := func(ip net.IP, what string) {
		mu.Lock()
		defer mu.Unlock()
		if ip.String() == s.config.vip || ip.String() == s.config.vip6 {
			moves = append(moves, fmt.Sprint(what, " ", ip))
		}
	}
	for _, n := range s.nodes {
		updates := make(chan netlink.AddrUpdate)
		check(s.t, n.node.Do(func() error { return netlink.AddrSubscribe(updates, done) }))
		go func() {
			for update := range updates {
				if !update.NewAddr {
					note(update.LinkAddress.IP, n.String()+" lost")
				}
			}
		}()
	}
	routes := make(chan netlink.RouteUpdate)
	check(s.t, s.router.Do(func() error { return netlink.RouteSubscribe(routes, done) }))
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
func (s *site) kill(n *siteNode, lbd *successor) {
	s.t.Helper()
	check(s.t, lbd.Kill())
	watch := startStopwatch(s.t)
	s.awaitAttracting(s.nodes[1-slices.Index(s.nodes, n)])
	took := watch.elapsed()
	s.t.Logf("a dead lbd attracted traffic for %v", took)
	if took > deadLimit+reaction {
		s.t.Errorf("want at most %v", deadLimit)
	}
}
