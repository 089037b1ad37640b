package l4_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestTheProxyServesOrTellsEachClient(t *testing.T) {
	eachHook(t, allHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		t.Run("allow", r.testProxyAllow)
		t.Run("no backend for a datagram", r.testProxyWithoutBackend)
		t.Run("a UDP backend dies", r.testProxiedUDPBackendDies)
		t.Run("large datagrams", r.testProxiedLargeDatagrams)
		if r.opts.Hook == l4.HookUserspace {
			t.Run("errors from a wildcard", r.testProxyErrorsFromWildcard)
			t.Run("least-conn and a silent backend", r.testProxyPassesOverSilence)
		}
	})
}

// proxiedClients returns the machines whose connections to a remote backend are proxied.
func (r *rig) proxiedClients() []*machine {
	if r.opts.Hook == l4.HookUserspace {
		return []*machine{r.node, r.client}
	}
	return []*machine{r.node}
}

func (m *machine) expectDatagramFails(t *testing.T, to netip.AddrPort, timeout time.Duration, want error) {
	t.Helper()
	if _, err := m.tryDial(l4.UDP, to, timeout); !errors.Is(err, want) {
		t.Errorf("a datagram from %v to %v: got %v, want %v", m, to, err, want)
	}
}

func (r *rig) testProxyAllow(t *testing.T) {
	s := service(l4.NAT, r.one)
	r.applyWithUDP(t, s)
	var open []*conn
	for _, from := range r.proxiedClients() {
		for _, to := range s.Listen {
			open = append(open, from.reach(t, "one", l4.TCP, to), from.reach(t, "one", l4.UDP, to))
		}
	}

	s.Allow = []netip.Prefix{whole(r.far.in(ipv4)), whole(r.far.in(ipv6))}
	udp := s
	udp.Name, udp.Protocol = "udp", l4.UDP
	s.Divert = &l4.Divert{Percent: 100, Serve: r.handler("diverted")}
	r.apply(t, s, udp)
	want := r.stats(t).Drops["not_allowed"] + uint64(len(open))
	for _, to := range s.Listen {
		for _, from := range r.proxiedClients() {
			if c, err := from.tryDial(l4.TCP, to, time.Second/2); err == nil {
				t.Errorf("%v reached %s at %v", from, c.server, to)
			}
			from.expectDatagramFails(t, to, time.Second/10, os.ErrDeadlineExceeded)
		}
		r.far.reach(t, "diverted", l4.TCP, to)
		r.far.reach(t, "one", l4.UDP, to)
	}
	eventually.True(t, patience, "each is counted", func() bool { return r.stats(t).Drops["not_allowed"] >= want })
	expectAlive(t, open...)
}

func (r *rig) testProxyWithoutBackend(t *testing.T) {
	s, refusing := service(l4.NAT), service(l4.NAT)
	refusing.Backends = backends(append(r.one.both(9), r.two.both(9)...)...)
	before := r.stats(t).Drops["no_backend"]
	for _, s := range []l4.Service{s, refusing} {
		r.applyWithUDP(t, s)
		for _, from := range r.proxiedClients() {
			for _, to := range s.Listen {
				from.expectDatagramFails(t, to, patience, syscall.ECONNREFUSED)
			}
		}
	}
	expectEqual(t, "drops for no_backend", r.stats(t).Drops["no_backend"]-before, uint64(2*len(r.proxiedClients())))
}

func (r *rig) testProxyErrorsFromWildcard(t *testing.T) {
	r.apply(t, l4.Service{Name: "any", Protocol: l4.UDP, Listen: addrPorts("0.0.0.0:53", "[::]:53")})
	for _, to := range append(r.node.both(53), nodeAtBack.both(53)...) {
		r.client.expectDatagramFails(t, to, patience, syscall.ECONNREFUSED)
	}

	icmp, err := r.client.ListenPacket("ip4:icmp", "0.0.0.0")
	must(t, err)
	defer icmp.Close()
	socket, err := r.client.ListenPacket("udp4", ":0")
	must(t, err)
	defer socket.Close()
	// errorsFor sends datagrams, and counts the ICMP errors about them.
	errorsFor := func(to netip.Addr, datagrams int) (count int, took time.Duration) {
		began, before := time.Now(), r.stats(t).Drops["no_backend"]
		for range datagrams {
			_, err := socket.WriteTo(make([]byte, 100), net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 53)))
			must(t, err)
		}
		eventually.True(t, patience, "all are counted", func() bool { return r.stats(t).Drops["no_backend"] == before+uint64(datagrams) })
		for took = time.Since(began); ; count++ {
			must(t, icmp.SetDeadline(time.Now().Add(time.Second/4)))
			n, _, err := icmp.ReadFrom(make([]byte, 1500))
			if err != nil {
				return count, took
			}
			expectEqual(t, "the length of an error", n, 8+20+8)
		}
	}
	if count, _ := errorsFor(netip.MustParseAddr("10.1.0.255"), 1); count > 0 {
		t.Error("a broadcast drew an error")
	}
	if count, took := errorsFor(r.node.in(ipv4), 1000); count == 0 || count > 51+int(took.Milliseconds()) {
		t.Errorf("got %d errors in %v, want 50 and one for each millisecond", count, took)
	}
}

// The dying backend is on the node, so that remote clients are proxied under every hook.
func (r *rig) testProxiedUDPBackendDies(t *testing.T) {
	each(t, families, func(t *testing.T, f family) {
		doomed, spare := r.node.at(f, 5301), r.node.at(f, 5302)
		socket, err := r.node.ListenPacket("udp", doomed.String())
		must(t, err)
		go answerDatagrams(socket, "doomed")
		r.serve(t, r.node, "spare", spare)
		s := l4.Service{Name: "dns", Protocol: l4.UDP, Listen: []netip.AddrPort{natVIP.at(f, 53)}, Backends: backends(doomed)}
		r.apply(t, s)
		var sessions []*conn
		for _, from := range []*machine{r.node, r.client, r.far} {
			sessions = append(sessions, from.reach(t, "doomed", l4.UDP, s.Listen[0]))
		}
		s.Backends = backends(doomed, spare)
		r.apply(t, s)

		must(t, socket.Close())
		for _, c := range sessions {
			must(t, c.awaitGreeting(patience))
			expectEqual(t, "the server", c.server, "spare")
		}
		for range 16 {
			r.client.reach(t, "spare", l4.UDP, s.Listen[0])
		}
		if refused := r.stats(t).Backends[0].Refused; refused == 0 || refused > 3 {
			t.Errorf("the backend refused %d datagrams, want one for each 2 s", refused)
		}
	})
}

func (r *rig) testProxiedLargeDatagrams(t *testing.T) {
	s := service(l4.NAT)
	s.Protocol, s.Backends = l4.UDP, backends(r.one.both(7)...)
	for _, backend := range s.Backends {
		socket, err := r.one.ListenPacket("udp", backend.Address.String())
		must(t, err)
		defer socket.Close()
		go func() {
			for buf := make([]byte, 1<<16); ; {
				n, peer, err := socket.ReadFrom(buf)
				if err != nil {
					return
				}
				_, _ = socket.WriteTo(buf[:n], peer) // the client notices a loss
			}
		}()
	}
	r.apply(t, s)
	for _, from := range r.proxiedClients() {
		for _, to := range s.Listen {
			socket, err := from.Dial(t.Context(), "udp", to.String())
			must(t, err)
			defer socket.Close()
			for _, size := range []int{3000, 60000} {
				if err := (&conn{Conn: socket}).echo(size); err != nil {
					t.Errorf("%d bytes from %v to %v: %v", size, from, to, err)
				}
			}
		}
	}
}

func (r *rig) testProxyPassesOverSilence(t *testing.T) {
	s := service(l4.NAT, r.one)
	s.Balance, s.Listen = l4.LeastConn, s.Listen[:1]
	r.apply(t)
	r.apply(t, s)
	r.client.reach(t, "one", l4.TCP, s.Listen[0])
	// The client does not route, so it drops what the node sends it for this address.
	silent := netip.MustParseAddrPort("10.9.0.1:80")
	r.node.AddRoute(whole(silent.Addr()).String(), r.client.in(ipv4).String())
	s.Backends = append(backends(silent, r.two.at(ipv4, 9)), s.Backends...)
	r.apply(t, s)
	for range 20 {
		r.client.reach(t, "one", l4.TCP, s.Listen[0])
	}
	got := r.stats(t).Backends
	if unanswered, refused := got[0].Unanswered, got[1].Refused; min(unanswered, refused) == 0 || max(unanswered, refused) > 4 {
		t.Errorf("20 connections met %d timeouts and %d refusals, want a few of each", unanswered, refused)
	}
}
