package maps

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/internal/limit"
)

func (r *rig) divert(d *Divert) {
	r.Helper()
	r.frontend().Divert = d
	r.apply()
}

// eachTCPSetting is eachSetting with NAT ports for many flows.
func eachTCPSetting(t *testing.T, test func(r *rig)) {
	eachSetting(t, func(r *rig) {
		if r.udp {
			r.frontend().Divert = &Divert{}
			wantError(r.T, r.Apply(r.config), "only TCP")
			return
		}
		for port := range uint16(2000) {
			r.config.NATPorts = append(r.config.NATPorts, 20000+port)
		}
		test(r)
	})
}

func TestSelectsAgreesWithTheKernel(t *testing.T) {
	eachTCPSetting(t, func(r *rig) {
		// Clients are 256 addresses apart, so this covers two of the eight.
		near := netip.PrefixFrom(r.client.Addr(), r.client.Addr().BitLen()-9)
		others := []netip.Prefix{ipv4.everyone, netip.MustParsePrefix("fd00::/8")}
		if r.name == ipv4.name {
			others = []netip.Prefix{ipv6.everyone, netip.MustParsePrefix("192.0.2.0/24")}
		}
		many := make([]netip.Prefix, limit.DivertSources)
		for i := range many {
			many[i] = netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 16, byte(i >> 8), byte(i)}), 32)
		}
		many[0] = near

		const clients = 96
		for round, test := range []struct {
			divert      *Divert
			least, most int
		}{
			{&Divert{Percent: 100}, clients, clients},
			{&Divert{Percent: 0}, 0, 0},
			{&Divert{Percent: 50}, 30, 66},
			{&Divert{Sources: others, Percent: 100}, 0, 0},
			{&Divert{Sources: many, Percent: 100}, 24, 24},
			{&Divert{Sources: append(others, near, near), Percent: 50}, 4, 20},
			{nil, 0, 0},
		} {
			r.divert(test.divert)
			selected := 0
			for i := range clients {
				s := r.opening(i%8<<14 + round*clients + i)
				if test.divert.Selects(s.src) {
					r.wantPassed(arriving(s.bytes()))
					selected++
				} else {
					r.begin(s)
				}
			}
			if selected < test.least || selected > test.most {
				r.Errorf("round %d selected %d clients, want %d to %d", round, selected, test.least, test.most)
			}
		}
	})
}

func TestTheSelectionIsAFairShareOfEachBackend(t *testing.T) {
	const backends, percent = 4, 30
	for _, client := range []netip.Addr{ipv4.client.Addr(), ipv6.client.Addr()} {
		var all, selected [backends]float64
		for port := range uint16(math.MaxUint16) {
			from := netip.AddrPortFrom(client, port)
			backend := scale(hashAddr(client, uint32(swapPort(port))), backends)
			all[backend]++
			if !(&Divert{Percent: percent}).Selects(from) {
				continue
			}
			selected[backend]++
			// As a dual-stack socket reports it, and under a wider selection.
			if from = netip.AddrPortFrom(netip.AddrFrom16(client.As16()).WithZone("eth0"), port); !(&Divert{Percent: percent + 1}).Selects(from) {
				t.Fatalf("%v is not selected", from)
			}
		}
		for i := range all {
			if got := 100 * selected[i] / all[i]; math.Abs(got-percent) > 1.5 {
				t.Errorf("%v: %.1f%% of a quarter of Maglev's table is selected, want %d%%", client, got, percent)
			}
		}
	}
}

func TestAKernelFlowStaysOneUntilItEnds(t *testing.T) {
	eachTCPSetting(t, func(r *rig) {
		r.frontend().Stateless = r.path == PathDSR
		r.apply()
		open, halfOpen := r.connect(0), r.begin(r.opening(1))
		r.divert(&Divert{Percent: 100})

		r.forward(r.opening(1))
		r.forward(halfOpen.up)
		r.forward(open.up.carrying(10))
		if r.path == PathDSR { // as after a failover from another node
			r.forward(r.opening(2).with(ack, clientNext, backendNext))
		}
		r.wantRefused(r.opening(2).with(syn|fin, 0, 0), "no_flow")

		r.close(open)
		r.wantPassed(arriving(r.opening(0).bytes()))
		if flows := r.OpenFlows(r.key(0)); flows != 1 {
			r.Errorf("%d flows are open, want 1", flows)
		}
	})
}

func TestNoSYNFallsBetweenTwoConfigs(t *testing.T) {
	r := flowRig(t, PathDSR, 4096, 0)
	var stop atomic.Bool
	var sender sync.WaitGroup
	sender.Go(func() {
		for client := 0; !stop.Load(); client++ {
			_, _, _ = r.tryRun(arriving(r.opening(client % (1 << 20)).bytes()))
		}
	})
	for range 10 {
		r.frontend().Divert = &Divert{Percent: 100}
		r.weigh(0)
		r.frontend().Divert = nil
		r.weigh(1)
	}
	stop.Store(true)
	sender.Wait()
	if refused := r.counters().Refused; refused != 0 {
		t.Errorf("%d connections were refused", refused)
	}
}

// wired is a rig whose programs also serve a real client, across a veth.
type wired struct {
	*rig
	node, peer *lab.Host
}

func eachWire(t *testing.T, test func(w wired)) {
	m := openMaps(t, 4096)
	for _, hook := range []hook{hookXDP, hookTC} {
		for _, family := range []family{ipv4, ipv6} {
			t.Run(fmt.Sprint(hook, "/", family.name), func(t *testing.T) {
				l := labtest.New(t)
				w := wired{newRig(t, m, hook, family, PathDSR, false), l.Current("node"), l.Host("client")}
				l.Connect(w.node, "eth0", w.peer, "eth0")
				subnet := func(addr netip.Addr) string { return netip.PrefixFrom(addr, addr.BitLen()-8).String() }
				w.node.AddAddress("eth0", subnet(family.vip.Addr()))
				w.peer.AddAddress("eth0", subnet(family.vip.Addr().Next()))
				must(t, l.Err())
				device, err := netlink.LinkByName("eth0")
				must(t, err)

				index := device.Attrs().Index
				w.config.Links = append(w.config.Links, Hop{Interface: index, MTU: 1500, SourceMAC: mac(device.Attrs().HardwareAddr)})
				w.frontend().Stateless = true
				w.apply()
				must(t, w.Attach(index, hook == hookXDP))
				t.Cleanup(func() { must(t, w.Detach(index)) })
				test(w)
			})
		}
	}
}

// listen opens a socket on the node's wildcard address.
func (w wired) listen(port uint16) *net.TCPListener {
	w.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	network := "tcp" + w.name[len("ipv"):]
	listener, err := config.Listen(w.Context(), network, fmt.Sprint(":", port))
	must(w.T, err)
	w.Cleanup(func() { _ = listener.Close() })
	return listener.(*net.TCPListener)
}

func (w wired) relay() *net.TCPListener {
	w.Helper()
	listener := w.listen(0)
	must(w.T, w.SetRelay(w.listener(), listener))
	return listener
}

func (w wired) dial(from *lab.Host) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(w.Context(), 30*time.Second)
	defer cancel()
	return from.Dial(ctx, "tcp", w.vip.String())
}

// connectTo makes a connection from the client that must arrive at listener.
func (w wired) connectTo(listener *net.TCPListener) (client, server net.Conn) {
	w.Helper()
	client, err := w.dial(w.peer)
	must(w.T, err)
	deadline := time.Now().Add(30 * time.Second)
	must(w.T, listener.SetDeadline(deadline))
	server, err = listener.Accept()
	must(w.T, err)
	w.Cleanup(func() { _, _ = client.Close(), server.Close() })
	must(w.T, errors.Join(client.SetDeadline(deadline), server.SetDeadline(deadline)))
	return client, server
}

func (w wired) wantAlive(client, server net.Conn) {
	w.Helper()
	for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
		_, err := ends[0].Write([]byte{1})
		must(w.T, err)
		_, err = io.ReadFull(ends[1], []byte{0})
		must(w.T, err)
	}
}

func TestADivertedConnectionStaysWithTheHost(t *testing.T) {
	eachWire(t, func(w wired) {
		w.weigh(0)
		w.divert(&Divert{Percent: 100})
		client, server := w.connectTo(w.relay())
		w.weigh(1)
		w.divert(nil)

		first := segment{src: netip.MustParseAddrPort(client.LocalAddr().String()), dst: w.vip}.with(syn, 1, 0)
		w.wantPassed(arriving(first.bytes()))
		w.wantPassed(arriving(tooBig(w.router, w.vip.Addr(), 1280, first.reversed().bytes())))
		w.wantAlive(client, server)
		w.wantFlows(0)

		// The host is left in TIME-WAIT, which must not hold the next connection.
		must(w.T, server.Close())
		_, err := io.ReadAll(client)
		must(w.T, errors.Join(err, client.Close()))
		eventually.True(w.T, patience, "the tuple could open a kernel flow", func() bool { return w.goesOn(first) })
		_, _, err = w.Abort([]TargetKey{w.key(0)}, 0)
		must(w.T, err)
	})
}

func TestADivertedHandshakeOutlastsItsSelection(t *testing.T) {
	eachWire(t, func(w wired) {
		w.divert(&Divert{Percent: 100})
		relay := w.relay()
		// This keeps the host's side half-open until the client sends data.
		raw, err := relay.SyscallConn()
		must(w.T, err)
		must(w.T, raw.Control(func(fd uintptr) {
			err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_DEFER_ACCEPT, 60)
		}))
		must(w.T, err)
		client, err := w.dial(w.peer)
		must(w.T, err)
		defer client.Close()

		w.divert(nil)
		again := segment{src: netip.MustParseAddrPort(client.LocalAddr().String()), dst: w.vip}.with(syn, 1, 0)
		w.wantPassed(arriving(again.bytes()))

		_, err = client.Write([]byte{1})
		must(w.T, errors.Join(err, relay.SetDeadline(time.Now().Add(30*time.Second))))
		server, err := relay.Accept()
		must(w.T, err)
		must(w.T, server.Close())
		w.wantFlows(0)
	})
}

func TestADivertedConnectionOpensByASYNCookie(t *testing.T) {
	eachWire(t, func(w wired) {
		w.node.Sysctl("net/ipv4/tcp_syncookies", "2")
		w.divert(&Divert{Percent: 100})
		w.wantAlive(w.connectTo(w.relay()))
		// An ACK that holds no cookie is still a backend's.
		w.forward(w.opening(0).with(ack, clientNext, backendNext))
	})
}

func TestWithNoRelayASelectedConnectionIsRefused(t *testing.T) {
	eachWire(t, func(w wired) {
		w.path = PathDirect
		w.weigh(1)
		w.divert(nil)
		backend := w.listen(w.vip.Port())
		client, server := w.connectTo(backend)

		w.divert(&Divert{Percent: 100})
		relay := w.relay()
		w.wantAlive(w.connectTo(relay))
		must(w.T, relay.Close())
		for _, from := range []*lab.Host{w.peer, w.node} {
			if _, err := w.dial(from); !errors.Is(err, syscall.ECONNREFUSED) {
				w.Errorf("a connection from the %v got error %v, want a refusal", from, err)
			}
		}
		w.wantAlive(client, server)
	})
}

func TestTheNextProcessEndsADiversion(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	r.divert(&Divert{Percent: 100})
	dir := r.dir.path
	must(t, r.Close())
	r.Maps = reopen(t, dir, 64)
	r.wantPassed(arriving(r.opening(0).bytes()))
	r.divert(nil)
	r.connect(0)
}

func TestPassthroughLastsWhileThereIsNoRelay(t *testing.T) {
	eachWire(t, func(w wired) {
		w.divert(&Divert{Percent: 100, Passthrough: true})
		passed := w.connect(0)

		relay := w.relay()
		w.wantPassed(arriving(w.opening(1).bytes()))
		w.forward(passed.up.carrying(10))
		// As the connections do that an old process keeps after a handover.
		client, server := w.connectTo(relay)

		must(w.T, relay.Close())
		w.connect(1)
		w.wantAlive(client, server)
		w.wantFlows(2)
		_, _, err := w.Abort([]TargetKey{w.key(0)}, 0)
		must(w.T, err)
	})
}
