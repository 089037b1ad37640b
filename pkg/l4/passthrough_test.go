package l4_test

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

func TestPassthrough(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		each(t, r.forwards(), r.testPassedThroughFlows)
		t.Run("across a shutdown", r.testPassthroughAcrossShutdown)
		t.Run("allow", r.testPassthroughKeepsAllow)
		t.Run("a backend that needs the proxy", r.testPassthroughAvoidsTheProxy)
		t.Run("a wildcard listener on the node", r.testPassthroughOnSharedPort)
	})
}

// passingThrough diverts all of a service's connections, with passthrough.
func (r *rig) passingThrough(s l4.Service) l4.Service {
	s.Divert = r.divert(100)
	s.Divert.Passthrough = true
	return s
}

// whileClosed applies s, runs test with no Balancer open, and then opens another.
func (r *rig) whileClosed(t *testing.T, s l4.Service, test func()) {
	t.Helper()
	r.apply(t, s)
	r.client.reach(t, "diverted", l4.TCP, s.Listen[0])
	must(t, r.Close())
	defer r.open(t)
	test()
}

func (r *rig) testPassedThroughFlows(t *testing.T, forward l4.Forward) {
	r.settle(t, forward)
	s := r.passingThrough(service(forward, r.one, r.two))
	change(s, r.two, drain)
	var passed []*conn
	r.whileClosed(t, s, func() {
		for _, to := range s.Listen {
			passed = append(passed, r.client.reach(t, "one", l4.TCP, to), r.far.reach(t, "one", l4.TCP, to))
			r.node.expectRefused(t, to)
		}
	})

	r.apply(t, s)
	diverted := r.connect(t, s, "diverted")
	expectAlive(t, passed...)
	expectEqual(t, "the load", r.load(t), load{connections: len(passed)})

	change(s, r.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
	r.apply(t, s)
	r.expectReset(t, passed...)
	expectAlive(t, diverted...)
}

// A handshake that is under way as the socket closes would be reset.
func (r *rig) testPassthroughAcrossShutdown(t *testing.T) {
	s := r.passingThrough(service(l4.NAT, r.one))
	r.apply(t, s)
	defer r.open(t)

	const dialers = 8
	var started, clients sync.WaitGroup
	started.Add(dialers)
	for i := range dialers {
		clients.Go(func() {
			begin := sync.OnceFunc(started.Done)
			defer begin()
			for deadline := time.Now().Add(patience); time.Now().Before(deadline); begin() {
				c, err := r.far.tryDial(l4.TCP, s.Listen[i%2], patience)
				if err == nil {
					err = c.Close()
				}
				if err != nil {
					t.Errorf("a connection failed: %v", err)
				}
				if err != nil || c.server == "one" {
					return
				}
			}
			t.Error("no connection passed through")
		})
	}
	started.Wait()
	err := r.Shutdown(t.Context())
	clients.Wait()
	must(t, errors.Join(err, r.Close()))
}

func (r *rig) testPassthroughKeepsAllow(t *testing.T) {
	s := r.passingThrough(service(l4.NAT, r.one))
	s.Allow = []netip.Prefix{whole(r.client.in(ipv4))}
	r.whileClosed(t, s, func() {
		r.client.reach(t, "one", l4.TCP, s.Listen[0])
		if c, err := r.far.tryDial(l4.TCP, s.Listen[0], 300*time.Millisecond); err == nil {
			t.Errorf("a client that is not allowed reached %s", c.server)
		}
	})
}

func (r *rig) testPassthroughAvoidsTheProxy(t *testing.T) {
	r.serve(t, r.node, "node", r.node.both(port)...)
	r.serve(t, r.node, "node", r.node.both(8080)...)
	s := r.passingThrough(service(l4.NAT, r.one, r.node))
	s.Backends = append(s.Backends, backends(r.node.both(8080)...)...)
	change(s, r.node, func(b *l4.Backend) { b.Weight = 100 })
	r.whileClosed(t, s, func() {
		for i := range 8 {
			r.client.reach(t, "one", l4.TCP, s.Listen[i%2])
		}
	})

	change(s, r.one, drain)
	r.whileClosed(t, s, func() { r.client.expectRefused(t, s.Listen[0]) })
}

func (r *rig) testPassthroughOnSharedPort(t *testing.T) {
	r.serveTCP(t, r.node, "node", fmt.Sprint(":", port))
	s := r.passingThrough(service(l4.NAT, r.node))
	var passed []*conn
	r.whileClosed(t, s, func() {
		for _, to := range s.Listen {
			passed = append(passed, r.far.reach(t, "node", l4.TCP, to), r.node.reach(t, "node", l4.TCP, to))
		}
	})
	r.apply(t, s)
	r.connect(t, s, "diverted")
	expectAlive(t, passed...)
}
