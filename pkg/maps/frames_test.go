package maps

import (
	"encoding/binary"
	"math/bits"
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// Frames are built by gopacket, so that the expected bytes and checksums owe
// nothing to the code under test.

type mac = [6]byte

var (
	nodeMAC    = mac{2, 0, 0, 0, 0, 1}
	senderMAC  = mac{2, 0, 0, 0, 0, 2} // whoever hands a frame to the node
	gatewayMAC = mac{2, 0, 0, 0, 0, 3} // the next hop to clients, which is another
	backendMAC = mac{2, 0, 0, 0, 0, 4}
)

type flags uint8

const (
	fin flags = 1 << iota
	syn
	rst
	ack
)

// segment is a TCP segment or UDP datagram, with its IP header.
type segment struct {
	src, dst netip.AddrPort
	udp      bool
	flags    flags
	seq, ack uint32
	payload  []byte
	// options adds an IPv4 option or an IPv6 extension header.
	options bool
	// tcpOptions are those of a SYN.
	tcpOptions []layers.TCPOption
	window     uint16
}

func (s segment) between(src, dst netip.AddrPort) segment {
	s.src, s.dst = src, dst
	return s
}

func (s segment) reversed() segment { return s.between(s.dst, s.src) }

func (s segment) with(flags flags, seq, ack uint32) segment {
	s.flags, s.seq, s.ack = flags, seq, ack
	return s
}

func (s segment) carrying(bytes int) segment {
	s.payload = make([]byte, bytes)
	for i := range s.payload {
		s.payload[i] = byte(i*7 + 1)
	}
	return s
}

func (s segment) bytes() []byte {
	if s.udp {
		udp := &layers.UDP{SrcPort: layers.UDPPort(s.src.Port()), DstPort: layers.UDPPort(s.dst.Port())}
		return ipPacket(s.src.Addr(), s.dst.Addr(), layers.IPProtocolUDP, s.options, udp, s.payload)
	}
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(s.src.Port()), DstPort: layers.TCPPort(s.dst.Port()), Seq: s.seq, Ack: s.ack,
		FIN: s.flags&fin != 0, SYN: s.flags&syn != 0, RST: s.flags&rst != 0, ACK: s.flags&ack != 0,
		Options: s.tcpOptions, Window: s.window,
	}
	return ipPacket(s.src.Addr(), s.dst.Addr(), layers.IPProtocolTCP, s.options, tcp, s.payload)
}

// tooBig is the ICMP error of src's family that quotes a packet.
func tooBig(src, dst netip.Addr, mtu uint16, quote []byte) []byte {
	if src.Is4() {
		icmp := &layers.ICMPv4{
			TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeFragmentationNeeded),
			Seq:      mtu,
		}
		return ipPacket(src, dst, layers.IPProtocolICMPv4, false, icmp, quote)
	}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypePacketTooBig, 0)}
	return ipPacket(src, dst, layers.IPProtocolICMPv6, false, icmp, append(binary.BigEndian.AppendUint32(nil, uint32(mtu)), quote...))
}

// unreachable is the ICMP error that says that dst's port, or else its host, cannot be reached.
func unreachable(src, dst netip.Addr, port bool, quote []byte) []byte {
	if src.Is4() {
		code := map[bool]uint8{true: layers.ICMPv4CodePort, false: layers.ICMPv4CodeHost}[port]
		icmp := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, code)}
		return ipPacket(src, dst, layers.IPProtocolICMPv4, false, icmp, quote)
	}
	code := map[bool]uint8{true: layers.ICMPv6CodePortUnreachable, false: layers.ICMPv6CodeAddressUnreachable}[port]
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeDestinationUnreachable, code)}
	return ipPacket(src, dst, layers.IPProtocolICMPv6, false, icmp, append(make([]byte, 4), quote...))
}

// unreachableFor is that error about a short segment, with the IP header and 8 bytes as its quote.
func unreachableFor(s segment, port bool) []byte {
	header := map[bool]int{true: ipv4.headerBytes, false: ipv6.headerBytes}[s.src.Addr().Is4()]
	return unreachable(s.dst.Addr(), s.src.Addr(), port, s.bytes()[:header+8])
}

// refusalOf is what a closed port answers to a short segment.
func refusalOf(s segment) []byte {
	reset := segment{src: s.dst, dst: s.src}
	switch {
	case s.udp:
		return unreachableFor(s, true)
	case s.flags&ack != 0:
		return reset.with(rst, s.ack, 0).bytes()
	}
	return reset.with(rst|ack, 0, s.seq+uint32(len(s.payload)+bits.OnesCount8(uint8(s.flags&(syn|fin))))).bytes()
}

func ping(src, dst netip.Addr) []byte {
	if src.Is4() {
		icmp := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0)}
		return ipPacket(src, dst, layers.IPProtocolICMPv4, false, icmp, make([]byte, 64))
	}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeEchoRequest, 0)}
	return ipPacket(src, dst, layers.IPProtocolICMPv6, false, icmp, make([]byte, 64))
}

func ipPacket(src, dst netip.Addr, protocol layers.IPProtocol, options bool, transport gopacket.SerializableLayer, payload []byte) []byte {
	var network gopacket.NetworkLayer
	var stack []gopacket.SerializableLayer
	if src.Is4() {
		ip := &layers.IPv4{Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: protocol, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
		if options {
			ip.Options = []layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
		}
		network, stack = ip, append(stack, ip)
	} else {
		ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
		network, stack = ip, append(stack, ip)
		if options {
			ip.NextHeader = layers.IPProtocolIPv6Destination
			stack = append(stack, gopacket.Payload(append([]byte{byte(protocol), 1, 1, 12}, make([]byte, 12)...)))
		}
	}

	if summed, ok := transport.(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok {
		if err := summed.SetNetworkLayerForChecksum(network); err != nil {
			panic(err)
		}
	}
	buffer := gopacket.NewSerializeBuffer()
	stack = append(stack, transport, gopacket.Payload(payload))
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

// framed puts Ethernet and VLAN headers before an IP packet, without padding.
func framed(from, to mac, packet []byte, vlans ...uint16) []byte {
	frame := slices.Concat(to[:], from[:])
	for i, id := range vlans {
		kind := layers.EthernetTypeDot1Q
		if i < len(vlans)-1 {
			kind = layers.EthernetTypeQinQ
		}
		frame = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(frame, uint16(kind)), id)
	}
	kind := layers.EthernetTypeIPv4
	if packet[0]>>4 == 6 {
		kind = layers.EthernetTypeIPv6
	}
	return append(binary.BigEndian.AppendUint16(frame, uint16(kind)), packet...)
}

func arriving(packet []byte, vlans ...uint16) []byte {
	return framed(senderMAC, nodeMAC, packet, vlans...)
}

// patched returns a copy of data with other bytes at an offset.
func patched(data []byte, offset int, bytes ...byte) []byte {
	data = slices.Clone(data)
	copy(data[offset:], bytes)
	return data
}

// fragment marks an IP packet as the piece at an offset, in units of eight bytes. Its id is 0.
func fragment(packet []byte, offset uint16, more bool) []byte {
	var flag uint16
	if more {
		flag = 1
	}
	if packet[0]>>4 == 4 {
		return withIPv4Checksum(patched(packet, 6, binary.BigEndian.AppendUint16(nil, flag<<13|offset)...))
	}
	header := append(binary.BigEndian.AppendUint16([]byte{packet[6], 0}, offset<<3|flag), 0, 0, 0, 0)
	packet = slices.Concat(packet[:40], header, packet[40:])
	binary.BigEndian.PutUint16(packet[4:], uint16(len(packet)-40))
	return patched(packet, 6, byte(layers.IPProtocolIPv6Fragment))
}

func withIPv4Checksum(packet []byte) []byte {
	packet = patched(packet, 10, 0, 0)
	binary.BigEndian.PutUint16(packet[10:], gopacket.FoldChecksum(gopacket.ComputeChecksum(packet[:4*(packet[0]&0xf)], 0)))
	return packet
}

// ends reads the addresses and ports of a frame.
func ends(frame []byte) (src, dst netip.AddrPort) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
	addrs, ports := packet.NetworkLayer().NetworkFlow(), packet.TransportLayer().TransportFlow()
	join := func(addr, port gopacket.Endpoint) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(net.IP(addr.Raw()))
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port.Raw()))
	}
	return join(addrs.Src(), ports.Src()), join(addrs.Dst(), ports.Dst())
}
