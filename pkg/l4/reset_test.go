package l4_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

func TestResets(t *testing.T) {
	eachHook(t, allHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		each(t, r.forwards(), func(t *testing.T, forward l4.Forward) {
			t.Run("idle", func(t *testing.T) { r.testIdleResets(t, forward, r.three) })
			t.Run("busy", func(t *testing.T) { r.testBusyReset(t, forward) })
			t.Run("udp", func(t *testing.T) { r.testUDPMoves(t, forward) })
		})
		t.Run("backend behind a router", func(t *testing.T) { r.testIdleResets(t, l4.NAT, r.far) })
		if r.opts.Hook != l4.HookUserspace {
			t.Run("backend on the node", func(t *testing.T) {
				r.serveTCP(t, r.node, "node", fmt.Sprint(":", port))
				r.testIdleResets(t, l4.NAT, r.node)
			})
			t.Run("half-closed under dsr", r.testHalfClosed)
			t.Run("backend just resolved", r.testNewNeighbour)
		}
		t.Run("service removed", r.testServiceRemoved)
	})
}

// connect opens a connection in each family from a neighbour, from behind the
// router, and from the node.
func (r *rig) connect(t *testing.T, s l4.Service, server string) (conns []*conn) {
	t.Helper()
	for _, from := range []*machine{r.client, r.far, r.node} {
		for _, to := range s.Listen {
			conns = append(conns, from.reach(t, server, l4.TCP, to))
		}
	}
	return conns
}

// settle leaves a service without backends, and so without connections to count.
func (r *rig) settle(t *testing.T, forward l4.Forward) {
	t.Helper()
	r.apply(t, service(forward))
}

func (r *rig) testIdleResets(t *testing.T, forward l4.Forward, victim *machine) {
	r.settle(t, forward)
	r.apply(t, service(forward, r.two))
	bystanders := r.connect(t, service(forward), "two")

	each(t, []l4.ResetReason{l4.ResetDown, l4.ResetDrainTimeout, "removed"}, func(t *testing.T, reason l4.ResetReason) {
		s := service(forward, r.two, victim)
		change(s, r.two, drain)
		r.apply(t, s)
		doomed := r.connect(t, s, victim.String())
		before := r.stats(t).Resets[reason]

		s = service(forward, r.two)
		if reason != "removed" {
			s = service(forward, r.two, victim)
			change(s, victim, func(b *l4.Backend) { b.Reset = reason })
		}
		r.apply(t, s)
		r.expectReset(t, doomed...)
		expectAlive(t, bystanders...)
		expectEqual(t, "resets", r.stats(t).Resets[reason]-before, uint64(len(doomed)))
		r.connect(t, s, "two")
	})
}

// The numbers that lbd has noted are stale by the time that it sends them.
func (r *rig) testBusyReset(t *testing.T, forward l4.Forward) {
	each(t, families, func(t *testing.T, f family) {
		s := service(forward, r.one)
		r.apply(t, s)
		c := r.client.reach(t, "one", l4.TCP, vips[forward].at(f, port))
		ended := make(chan error, 1)
		go func() {
			var err error
			for i := 0; err == nil && i < 10_000; i++ {
				err = c.echo(1 << 16)
			}
			ended <- err
		}()

		change(s, r.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
		r.apply(t, s)
		if err := <-ended; !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the client got %v, want a reset", err)
		}
		if err := r.ending(t, c); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			t.Errorf("the backend got %v, want a reset", err)
		}
	})
}

// Under DSR the backend's reset goes to its MAC address.
func (r *rig) testNewNeighbour(t *testing.T) {
	s := service(l4.DSR, r.one)
	r.apply(t, s)
	c := r.client.reach(t, "one", l4.TCP, s.Listen[0])
	r.awaitSilence(t, time.Second/4) // or the backend finds out by sending again
	l4.ForgetNeighbours(r.Balancer)
	change(s, r.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
	r.apply(t, s)
	r.expectReset(t, c)
}

func (r *rig) testUDPMoves(t *testing.T, forward l4.Forward) {
	r.applyWithUDP(t, service(forward, r.one))
	var flows []*conn
	for _, to := range vips[forward].both(port) {
		flows = append(flows, r.client.reach(t, "one", l4.UDP, to), r.node.reach(t, "one", l4.UDP, to))
	}

	s := service(forward, r.one, r.two)
	change(s, r.one, func(b *l4.Backend) { b.Reset = l4.ResetDown })
	r.applyWithUDP(t, s)
	for _, c := range flows {
		must(t, c.awaitGreeting(patience))
		expectEqual(t, "the next datagram's server", c.server, "two")
	}
}

// Such a connection counts as none, so a caller may well remove its backend.
func (r *rig) testHalfClosed(t *testing.T) {
	vip := dsrVIP.at(ipv4, 81)
	listener, err := r.one.Listen("tcp", vip.String())
	must(t, err)
	defer listener.Close()
	empty := l4.Service{Name: "stream", Listen: []netip.AddrPort{vip}, Forward: l4.DSR}
	full, down := empty, empty
	full.Backends = backends(r.one.at(ipv4, 81))
	down.Backends = []l4.Backend{{Address: r.one.at(ipv4, 81), Reset: l4.ResetDown}}

	for _, step := range []struct {
		next []l4.Service
		want error
	}{
		{[]l4.Service{empty}, nil},
		{[]l4.Service{down}, syscall.ECONNRESET},
		{nil, syscall.ECONNRESET},
	} {
		r.apply(t, full)
		client, err := r.client.Dial(t.Context(), "tcp", vip.String())
		must(t, err)
		server, err := listener.Accept()
		must(t, err)
		must(t, errors.Join(client.SetDeadline(time.Now().Add(patience)), client.(*net.TCPConn).CloseWrite()))
		_, err = io.ReadAll(server)
		must(t, err)

		r.apply(t, step.next...)
		if step.want == nil {
			go server.Write(make([]byte, 1<<20)) //nolint:errcheck // the client counts the bytes
		}
		if _, err := io.ReadFull(client, make([]byte, 1<<20)); !errors.Is(err, step.want) {
			t.Errorf("after %v the client read %v, want %v", step.next, err, step.want)
		}
		must(t, errors.Join(client.Close(), server.Close()))
	}
}

// The addresses go too, the one that the backend's reset comes from among them.
func (r *rig) testServiceRemoved(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Listen = spareVIP.both(port)
	if r.opts.Hook != l4.HookUserspace {
		s.Sources = place{front, 110}.addrs()
	}
	r.apply(t, s)
	conns := r.connect(t, s, "one")
	r.apply(t)
	r.expectReset(t, conns...)
	expectHolder(t, spareVIP, "")
	expectHolder(t, place{front, 110}, "")
}
