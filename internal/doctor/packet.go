package doctor

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	macLen        = 6
	arpLen        = 28
	ipv4HeaderLen = 20
	ipv6HeaderLen = 40
	tcpHeaderLen  = 20

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10

	neighbourSolicitation, neighbourAdvertisement = 135, 136
)

var be = binary.BigEndian

// frame is a packet together with the MAC address of the neighbour that it goes to or came from.
type frame struct {
	peer      net.HardwareAddr
	etherType uint16
	packet    []byte
}

// whoHas returns an ARP or NDP query for addr. It has no source address, so it changes no host's neighbour
// table (RFC 5227 section 2.1.1, RFC 4862 section 5.4.2).
func whoHas(own net.HardwareAddr, addr netip.Addr) frame {
	if addr.Is4() {
		request := []byte{0, 1, 0x08, 0x00, macLen, 4, 0, 1}
		everyone := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
		return frame{everyone, unix.ETH_P_ARP, slices.Concat(request, own, make([]byte, 4+macLen), addr.AsSlice())}
	}
	a := addr.As16()
	group := netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: a[13], 14: a[14], 15: a[15]})
	message := slices.Concat([]byte{0: neighbourSolicitation, 7: 0}, a[:])
	const onLink, checksumAt = 255, 2
	return ipFrame(net.HardwareAddr{0x33, 0x33, 0xff, a[13], a[14], a[15]},
		datagram{netip.IPv6Unspecified(), group, unix.IPPROTO_ICMPV6, message}, onLink, checksumAt)
}

// claimed returns the address that an ARP packet or a neighbour advertisement announces, or zero for other
// frames.
func (f frame) claimed() netip.Addr {
	const arpSender, advertTarget = 14, 8
	if f.etherType == unix.ETH_P_ARP && len(f.packet) >= arpLen {
		return netip.AddrFrom4([4]byte(f.packet[arpSender:]))
	}
	if d := f.datagram(); d.protocol == unix.IPPROTO_ICMPV6 && len(d.payload) >= advertTarget+16 && d.payload[0] == neighbourAdvertisement {
		return netip.AddrFrom16([16]byte(d.payload[advertTarget:]))
	}
	return netip.Addr{}
}

// segment is a TCP header.
type segment struct {
	from, to netip.AddrPort
	seq, ack uint32
	flags    byte
}

func (s segment) frame(to net.HardwareAddr, hops uint8) frame {
	header := make([]byte, tcpHeaderLen)
	be.PutUint16(header[0:], s.from.Port())
	be.PutUint16(header[2:], s.to.Port())
	be.PutUint32(header[4:], s.seq)
	be.PutUint32(header[8:], s.ack)
	header[12], header[13] = tcpHeaderLen/4<<4, s.flags
	const window, checksumAt = 1024, 16
	be.PutUint16(header[14:], window)
	return ipFrame(to, datagram{s.from.Addr(), s.to.Addr(), unix.IPPROTO_TCP, header}, hops, checksumAt)
}

// segment parses a frame's TCP header. It returns the zero value for a frame that is not TCP.
func (f frame) segment() segment {
	d := f.datagram()
	if d.protocol != unix.IPPROTO_TCP || len(d.payload) < tcpHeaderLen {
		return segment{}
	}
	return segment{
		from: netip.AddrPortFrom(d.from, be.Uint16(d.payload[0:])), to: netip.AddrPortFrom(d.to, be.Uint16(d.payload[2:])),
		seq: be.Uint32(d.payload[4:]), ack: be.Uint32(d.payload[8:]), flags: d.payload[13],
	}
}

// datagram is a parsed IP packet: its addresses, its protocol and its payload.
type datagram struct {
	from, to netip.Addr
	protocol uint8
	payload  []byte
}

// datagram parses a frame's IP packet. It returns the zero value for a frame that is not IP, or that has IPv4 options.
func (f frame) datagram() datagram {
	switch p := f.packet; {
	case f.etherType == unix.ETH_P_IP && len(p) >= ipv4HeaderLen && p[0]&0xf == ipv4HeaderLen/4:
		return datagram{netip.AddrFrom4([4]byte(p[12:])), netip.AddrFrom4([4]byte(p[16:])), p[9], p[ipv4HeaderLen:]}
	case f.etherType == unix.ETH_P_IPV6 && len(p) >= ipv6HeaderLen:
		return datagram{netip.AddrFrom16([16]byte(p[8:])), netip.AddrFrom16([16]byte(p[24:])), p[6], p[ipv6HeaderLen:]}
	}
	return datagram{}
}

// ipFrame fills in the payload's checksum, and adds the IP header.
func ipFrame(to net.HardwareAddr, d datagram, hops uint8, checksumAt int) frame {
	addresses, length := slices.Concat(d.from.AsSlice(), d.to.AsSlice()), uint16(len(d.payload))
	be.PutUint16(d.payload[checksumAt:], checksum(slices.Concat(addresses, be.AppendUint16([]byte{0, d.protocol}, length), d.payload)))
	return d.frame(to, hops)
}

// encapsulate wraps a frame's packet in an outer IP header, as an IP-in-IP tunnel does.
func (f frame) encapsulate(from, to netip.Addr) frame {
	d := datagram{from, to, unix.IPPROTO_IPV6, f.packet}
	if f.etherType == unix.ETH_P_IP {
		d.protocol = unix.IPPROTO_IPIP
	}
	const hops = 64
	return d.frame(f.peer, hops)
}

func (d datagram) frame(to net.HardwareAddr, hops uint8) frame {
	addresses, length := slices.Concat(d.from.AsSlice(), d.to.AsSlice()), uint16(len(d.payload))
	if d.to.Is6() {
		header := []byte{0: 6 << 4, 6: d.protocol, 7: hops}
		be.PutUint16(header[4:], length)
		return frame{to, unix.ETH_P_IPV6, slices.Concat(header, addresses, d.payload)}
	}
	header := append([]byte{0: 4<<4 | ipv4HeaderLen/4, 8: hops, 9: d.protocol, 11: 0}, addresses...)
	be.PutUint16(header[2:], ipv4HeaderLen+length)
	be.PutUint16(header[10:], checksum(header))
	return frame{to, unix.ETH_P_IP, append(header, d.payload...)}
}

// checksum returns the Internet checksum (RFC 1071) of an even number of bytes.
func checksum(b []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(b, 2) {
		sum += uint32(be.Uint16(pair))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
