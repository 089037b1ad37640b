package l4_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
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
		t.Run("out of order", r.testFragmentsOutOfOrder)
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

// fragmentsOf cuts a UDP datagram into IP packets that fit any link.
func fragmentsOf(t *testing.T, from, to netip.AddrPort, payload []byte) (packets [][]byte) {
	t.Helper()
	const size = 1200
	serialize := func(parts ...gopacket.SerializableLayer) []byte {
		buffer := gopacket.NewSerializeBuffer()
		must(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...))
		return buffer.Bytes()
	}
	src, dst, id := from.Addr().AsSlice(), to.Addr().AsSlice(), 1+rand.Uint32N(1<<16-1)
	v4 := &layers.IPv4{Version: 4, TTL: 64, Id: uint16(id), Protocol: layers.IPProtocolUDP, SrcIP: src, DstIP: dst}
	v6 := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolIPv6Fragment, SrcIP: src, DstIP: dst}
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}
	must(t, udp.SetNetworkLayerForChecksum(map[bool]gopacket.NetworkLayer{true: v4, false: v6}[to.Addr().Is4()]))

	datagram := serialize(udp, gopacket.Payload(payload))
	for at := 0; at < len(datagram); at += size {
		part, more := gopacket.Payload(datagram[at:min(at+size, len(datagram))]), at+size < len(datagram)
		if to.Addr().Is6() {
			header := &layers.IPv6Fragment{NextHeader: layers.IPProtocolUDP, FragmentOffset: uint16(at / 8), MoreFragments: more, Identification: id}
			packets = append(packets, serialize(v6, header, part))
			continue
		}
		if v4.FragOffset, v4.Flags = uint16(at/8), 0; more {
			v4.Flags = layers.IPv4MoreFragments
		}
		packets = append(packets, serialize(v4, part))
	}
	return packets
}

// sendRaw sends whole IP packets, far enough apart that each has been dealt with before the next.
func (m *machine) sendRaw(t *testing.T, to netip.Addr, packets [][]byte) {
	t.Helper()
	must(t, m.Do(func() error {
		socket, err := net.DialIP(map[bool]string{true: "ip4:255", false: "ip6:255"}[to.Is4()], nil, &net.IPAddr{IP: to.AsSlice()})
		if err != nil {
			return err
		}
		defer socket.Close()
		for _, packet := range packets {
			if _, err := socket.Write(packet); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
		}
		return nil
	}))
}

// Routers that hash on ports send a first fragment one way and the rest another.
func (r *rig) testFragmentsOutOfOrder(t *testing.T) {
	sent, got := bytes.Repeat([]byte("out of order "), 400), make([]byte, 6000)
	expectDelivery := func(t *testing.T, c *conn, sender *machine, from, to netip.AddrPort) {
		t.Helper()
		for _, order := range [][]int{{4, 3, 2, 1, 0}, {4, 0, 1, 2, 3}, {1, 2, 0, 4, 3}} {
			inOrder := fragmentsOf(t, from, to, sent)
			var packets [][]byte
			for _, i := range order {
				packets = append(packets, inOrder[i])
			}
			sender.sendRaw(t, to.Addr(), packets)
			if n, err := c.Read(got); err != nil || !bytes.Equal(got[:n], sent) {
				t.Fatalf("of fragments %v from %v to %v, %d of %d bytes came (%v)", order, from, to, n, len(sent), err)
			}
		}
	}
	for _, forward := range r.forwards() {
		s := service(forward, r.three)
		r.applyWithUDP(t, s)
		for _, to := range s.Listen {
			c := r.client.reach(t, "three", l4.UDP, to)
			expectDelivery(t, c, r.client, c.from(), to)
			if forward == l4.NAT {
				expectDelivery(t, c, r.three, netip.MustParseAddrPort(c.local), c.seenAs())
			}
		}
	}

	for _, table := range []string{"sockstat", "sockstat6"} {
		eventually.True(t, patience, "the node waits for no fragment", func() bool {
			counts, err := os.ReadFile("/proc/self/net/" + table)
			must(t, err)
			return regexp.MustCompile(`FRAG6?: inuse 0 `).Match(counts)
		})
	}

	const other = 82
	r.serve(t, r.node, "node", r.node.both(other)...)
	for _, to := range r.node.both(other) {
		c := r.client.reach(t, "node", l4.UDP, to)
		expectDelivery(t, c, r.client, c.from(), to)
	}
}
