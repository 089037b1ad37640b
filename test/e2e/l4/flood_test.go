package l4

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sync/errgroup"

	"github.com/lbd/lbd/test/internal/rig"
)

const (
	smallTable = 4096
	floodSize  = 40_000
	// synBurst is about twice the room that half-open flows have.
	synBurst = 2000
	// synWindow is how many SYNs may be on the wire. A veth queues 256 packets
	// and drops the rest, which lbd would never see.
	synWindow = 50
)

func TestIdleFlowsOutliveShortConnectionsAndBareSYNs(t *testing.T) {
	rig.InEveryMode(t, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m, func(c *rig.Config) { c.MaxFlows = smallTable })
		// Answers to the SYNs go to the client host, which drops them unanswered.
		r.Node.AddRoute(silentNetwork, rig.ClientIP)
		for _, b := range backends {
			b.Host.AddRoute(silentNetwork, rig.ClientIP)
			// A burst's SYN-ACKs would be sent again in one tick, overflow the
			// backend's veth, and take packets of real connections with them.
			b.Host.Sysctl("net/ipv4/tcp_synack_retries", "0")
		}
		// Half of the connections leave their port in TIME_WAIT.
		r.Client.Sysctl("net/ipv4/ip_local_port_range", "10000 65535")
		idle := r.Open(1000)

		started := time.Now()
		took := flood(t, r)
		status := r.Status()
		t.Logf("%d short connections succeeded among as many SYNs in %v; median %v, slowest %v",
			floodSize, rig.Round(time.Since(started)), took[floodSize/2].Round(time.Microsecond), rig.Round(took[floodSize-1]))

		opened := 0
		for _, b := range status.Pools[0].Backends {
			opened += int(b.Opened)
		}
		t.Logf("lbd opened %d flows and holds %d of %d; drops: %v", opened, status.Flows, status.MaxFlows, rig.Nonzero(status.Drops))
		if status.MaxFlows != smallTable || status.Flows > smallTable {
			t.Errorf("want a table of %d", smallTable)
		}
		if opened < len(idle)+2*floodSize {
			t.Error("that is too few: not every SYN reached the table")
		}

		// Hashing could stand in for a lost entry, but not once the weights have changed.
		r.Config.Members[0].Weight = 20
		r.Reload()
		idle.ExpectAlive(t, "the flood")
		r.ExpectNoResets()
		for name, want := range idle.Spread() {
			r.AwaitConnections(name, want)
		}
		t.Logf("%d of %[1]d idle flows survived, and the half-open ones expired", len(idle))
	})
}

// flood makes short connections, eight at a time, with bursts of SYNs spread
// evenly among them. It returns how long each connection took, in order.
func flood(t *testing.T, r *rig.Rig) []time.Duration {
	t.Helper()
	raw, err := r.Client.ListenPacket("ip4:255", rig.ClientIP) // IPPROTO_RAW
	rig.Check(t, err)
	defer raw.Close()
	pacer := r.Open(1)[0]
	defer pacer.Close()

	took := make([]time.Duration, floodSize)
	var next atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	bursts := make(chan int, floodSize/synBurst)
	group.Go(func() error {
		for range cap(bursts) {
			select {
			case <-ctx.Done():
				return nil
			case first := <-bursts:
				if err := sendBurst(raw, pacer, first); err != nil {
					return err
				}
			}
		}
		return nil
	})
	for range 8 {
		group.Go(func() error {
			for ctx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= floodSize {
					break
				}
				if i%synBurst == 0 {
					bursts <- i
				}
				started := time.Now()
				if err := shortConnection(r, i%2 == 0); err != nil {
					return fmt.Errorf("short connection %d: %w", i, err)
				}
				took[i] = time.Since(started)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		status := r.Status()
		t.Fatalf("%v\nflows: %d, drops: %v", err, status.Flows, rig.Nonzero(status.Drops))
	}
	slices.Sort(took)
	return took
}

func shortConnection(r *rig.Rig, serverClosesFirst bool) error {
	c, err := r.Dial()
	if err != nil {
		return err
	}
	defer c.Close()
	if !serverClosesFirst {
		return nil
	}
	if _, err := c.Exchange(rig.Goodbye); err != nil {
		return err
	}
	if _, err := c.Reader.ReadByte(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("wait for the backend to close: %w", err)
	}
	return nil
}

// silentNetwork holds the sources of the SYNs. No host has an address in it.
const silentNetwork = "10.9.0.0/16"

// sendBurst sends SYNs as fast as the wire takes them. A round trip on pacer
// queues behind each window, and so tells when that has passed.
func sendBurst(raw net.PacketConn, pacer *rig.Conn, first int) error {
	for i := first; i < first+synBurst; i += synWindow {
		if err := errors.Join(sendSYNs(raw, i, synWindow), pacer.Ping()); err != nil {
			return err
		}
	}
	return nil
}

// sendSYNs sends n SYNs to the VIP, from consecutive addresses of silentNetwork.
func sendSYNs(raw net.PacketConn, first, n int) error {
	to := &net.IPAddr{IP: net.ParseIP(rig.VIP)}
	port, err := net.LookupPort("tcp", rig.EchoPort)
	if err != nil {
		return err
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	for i := first; i < first+n; i++ {
		ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: net.IPv4(10, 9, byte(i>>8), byte(i)), DstIP: to.IP}
		tcp := &layers.TCP{SrcPort: 40000, DstPort: layers.TCPPort(port), Seq: uint32(i) * 2654435761, SYN: true, Window: 65535}
		if err := errors.Join(tcp.SetNetworkLayerForChecksum(ip), gopacket.SerializeLayers(buffer, options, ip, tcp)); err != nil {
			return err
		}
		if _, err := raw.WriteTo(buffer.Bytes(), to); err != nil {
			return fmt.Errorf("SYN %d: %w", i, err)
		}
	}
	return nil
}
