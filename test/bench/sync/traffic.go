package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/pkg/l4"
)

const (
	clientISN, serverISN = 1000, 5000
	xdpTX                = 3
	// Flow i belongs to lane i%lanes.
	lanes = 2
)

// traffic opens and ends flows by running a node's XDP program on their packets.
// The time that this takes is the caller's, not the node's.
type traffic struct {
	program *ebpf.Program
	link    int
	nat     bool
	in      gopacket.SerializeBuffer
	out     [128]byte
}

// drive calls send for each of the lanes at once. One thread is too slow for NAT.
func (n *node) drive(forward l4.Forward, send func(t *traffic, lane int) error) error {
	errs := make([]error, lanes)
	var all sync.WaitGroup
	for lane := range lanes {
		all.Go(func() { errs[lane] = n.driveLane(forward, func(t *traffic) error { return send(t, lane) }) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (n *node) driveLane(forward l4.Forward, send func(*traffic) error) error {
	return n.host.Do(func() error {
		link, err := netlink.LinkByName(siteLink)
		if err != nil {
			return err
		}
		program, err := ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
		if err != nil {
			return fmt.Errorf("open the XDP program: %w", err)
		}
		defer program.Close()
		return send(&traffic{program: program, link: link.Attrs().Index, nat: forward == l4.NAT, in: gopacket.NewSerializeBuffer()})
	})
}

// open sends as much of a handshake as passes through the node.
func (t *traffic) open(i int) error {
	if err := t.send(client(i), vip, layers.TCP{SYN: true, Seq: clientISN}); err != nil {
		return err
	}
	if t.nat {
		source, backend := t.lastSent()
		if err := t.send(backend, source, layers.TCP{SYN: true, ACK: true, Seq: serverISN, Ack: clientISN + 1}); err != nil {
			return err
		}
	}
	return t.send(client(i), vip, layers.TCP{ACK: true, Seq: clientISN + 1, Ack: serverISN + 1})
}

func (t *traffic) reset(i int) error {
	return t.send(client(i), vip, layers.TCP{RST: true, ACK: true, Seq: clientISN + 1, Ack: serverISN + 1})
}

func (t *traffic) send(from, to netip.AddrPort, tcp layers.TCP) error {
	ethernet := layers.Ethernet{SrcMAC: gatewayMAC, DstMAC: nodeMAC, EthernetType: layers.EthernetTypeIPv4}
	ip := layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: from.Addr().AsSlice(), DstIP: to.Addr().AsSlice()}
	tcp.SrcPort, tcp.DstPort, tcp.Window = layers.TCPPort(from.Port()), layers.TCPPort(to.Port()), 0xffff
	if err := tcp.SetNetworkLayerForChecksum(&ip); err != nil {
		return err
	}
	if err := gopacket.SerializeLayers(t.in, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, &ethernet, &ip, &tcp); err != nil {
		return err
	}

	// The kernel's struct xdp_md: data, data_end, data_meta, ingress_ifindex and two more.
	context := []uint32{0, uint32(len(t.in.Bytes())), 0, uint32(t.link), 0, 0}
	verdict, err := t.program.Run(&ebpf.RunOptions{Data: t.in.Bytes(), DataOut: t.out[:], Context: context})
	if err == nil && verdict != xdpTX {
		err = fmt.Errorf("the verdict is %d, not XDP_TX", verdict)
	}
	if err != nil {
		return fmt.Errorf("forward %v to %v: %w", from, to, err)
	}
	return nil
}

// lastSent returns the addresses of the last packet as it left the node.
func (t *traffic) lastSent() (from, to netip.AddrPort) {
	const addresses, ports = 26, 34
	end := func(i int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(t.out[addresses+4*i:])), binary.BigEndian.Uint16(t.out[ports+2*i:]))
	}
	return end(0), end(1)
}
