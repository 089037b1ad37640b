package l4_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// expectLargeEchoes sends datagrams of several fragments, which come back so too. None is sent twice.
func expectLargeEchoes(t *testing.T, client *machine, server string, s l4.Service) {
	t.Helper()
	for _, to := range s.Listen {
		c := client.reach(t, server, l4.UDP, to)
		for _, size := range []int{3000, 1500, 16000} {
			if err := c.echo(size); err != nil {
				t.Fatalf("%d bytes from %v to %v: %v", size, client, to, err)
			}
		}
	}
}

func TestDatagramsAboveTheMTU(t *testing.T) {
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		testLargeDatagrams(t, r)
		t.Run("whole, from senders that ignore ICMP", r.testWholeDatagramsOverNarrowHops)
		t.Run("ipip", r.testLargeDatagramsInTunnels)
	})
	t.Run("with offloads", func(t *testing.T) { testLargeDatagrams(t, newRig(t, l4.Options{}, lab.WithOffloads())) })
}

func testLargeDatagrams(t *testing.T, r *rig) {
	r.holdVIPs(t)
	for _, forward := range r.forwards() {
		for _, backend := range []*machine{r.one, r.three} {
			t.Run(fmt.Sprint(forward, " to ", backend), func(t *testing.T) {
				s := service(forward, backend)
				r.applyWithUDP(t, s)
				expectLargeEchoes(t, r.client, backend.String(), s)
				expectLargeEchoes(t, r.far, backend.String(), s)
			})
		}
	}

	t.Run("over narrower next hops", func(t *testing.T) {
		for _, f := range families {
			r.node.narrow(t, r.two.in(f), 1300)
			r.node.narrow(t, r.client.in(f), 1400)
		}
		s := service(l4.NAT, r.two)
		r.applyWithUDP(t, s)
		expectLargeEchoes(t, r.client, "two", s)
	})

	t.Run("the host's own", func(t *testing.T) {
		const other = 81 // at a listen address, and at the one that NAT sends from
		s := l4.Service{Listen: append(natVIP.both(other), r.node.both(other)...)}
		r.apply(t, service(l4.NAT, r.one))
		r.serve(t, r.node, "node", s.Listen...)
		expectLargeEchoes(t, r.one, "node", s)
	})
}

func (r *rig) testLargeDatagramsInTunnels(t *testing.T) {
	r.tunnelToFar(t)
	for _, outer := range families {
		s := l4.Service{Name: "ipip", Listen: dsrVIP.both(port), Forward: l4.IPIP, Backends: backends(r.far.at(outer, port))}
		r.applyWithUDP(t, s)
		expectLargeEchoes(t, r.client, "far", s)
	}
}

func (r *rig) testWholeDatagramsOverNarrowHops(t *testing.T) {
	const mtu = 1340
	s := service(l4.NAT, r.one)
	for _, f := range families {
		r.node.narrow(t, r.one.in(f), mtu)
	}
	r.applyWithUDP(t, s)

	for _, to := range s.Listen {
		c := r.client.reach(t, "one", l4.UDP, to)
		raw, err := c.Conn.(*net.UDPConn).SyscallConn()
		must(t, err)
		level, option := unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER
		if to.Addr().Is4() {
			level, option = unix.SOL_IP, unix.IP_MTU_DISCOVER
		}
		must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), level, option, unix.IP_PMTUDISC_OMIT)) }))

		// An IPv6 sender is told too, which its socket may report before or after the echo.
		sent, got := bytes.Repeat([]byte("large"), 280), make([]byte, 2000)
		_, err = c.Write(sent)
		must(t, err)
		n, err := c.Read(got)
		if errors.Is(err, syscall.EMSGSIZE) {
			n, err = c.Read(got)
		}
		if err != nil || !bytes.Equal(got[:n], sent) {
			t.Errorf("the echo from %v has %d of %d bytes (%v)", to, n, len(sent), err)
		}
	}
	expectEqual(t, "the senders that were told", r.stats(t).Drops["too_big"], 1)
}
