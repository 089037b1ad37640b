package main

import "encoding/binary"

// A frame is Ethernet, IP and TCP without options, then payload or padding.
const (
	ipOffset       = 14
	tcpHeaderBytes = 20
	payloadBytes   = 10
)

// frameBytes is the length of every frame. IPv6's is padded to whole words of eight bytes, which the wrapper copies.
func (f family) frameBytes() int { return [...]int{ipv4: 64, ipv6: 88}[f] }
func (f family) addrBytes() int  { return [...]int{ipv4: 4, ipv6: 16}[f] }
func (f family) tcpOffset() int  { return ipOffset + [...]int{ipv4: 20, ipv6: 40}[f] }

// endpoint is a host and a port. Unlike netip.AddrPort it holds no
// pointer, so the garbage collector need not scan a million of them.
type endpoint struct {
	addr [4]byte
	port uint16
}

type tcpFlags uint8

const (
	flagSYN tcpFlags = 0x02
	flagPSH tcpFlags = 0x08
	flagACK tcpFlags = 0x10
)

// segment is what varies between frames. With flagPSH it carries payloadBytes
// of zeros; otherwise those bytes are Ethernet padding.
type segment struct {
	src, dst endpoint
	seq, ack uint32
	flags    tcpFlags
}

// encode writes s at the start of frame, addressed to the node and with right checksums.
func (f family) encode(frame []byte, s segment) {
	const etherTypeIPv4, etherTypeIPv6, protoTCP, dontFragment, ttl = 0x0800, 0x86dd, 6, 0x4000, 64
	be := binary.BigEndian
	length := tcpHeaderBytes
	if s.flags&flagPSH != 0 {
		length += payloadBytes
	}

	clear(frame[:f.frameBytes()])
	copy(frame[0:], nodeMAC[:])
	copy(frame[6:], gatewayMAC[:])

	ip, tcp := frame[ipOffset:f.tcpOffset()], frame[f.tcpOffset():]
	src, dst := f.hosts(frame)
	*src, *dst = s.src.addr, s.dst.addr
	if f == ipv4 {
		be.PutUint16(frame[12:], etherTypeIPv4)
		ip[0] = 0x45 // version 4, five words
		be.PutUint16(ip[2:], uint16(len(ip)+length))
		be.PutUint16(ip[6:], dontFragment)
		ip[8], ip[9] = ttl, protoTCP
		be.PutUint16(ip[10:], checksum(ip, 0))
	} else {
		be.PutUint16(frame[12:], etherTypeIPv6)
		ip[0] = 0x60 // version 6
		be.PutUint16(ip[4:], uint16(length))
		ip[6], ip[7] = protoTCP, ttl
		copy(ip[8:], ipv6Prefix[:])
		copy(ip[24:], ipv6Prefix[:])
	}

	be.PutUint16(tcp[0:], s.src.port)
	be.PutUint16(tcp[2:], s.dst.port)
	be.PutUint32(tcp[4:], s.seq)
	be.PutUint32(tcp[8:], s.ack)
	tcp[12], tcp[13] = 0x50, byte(s.flags) // five words
	be.PutUint16(tcp[14:], 0xffff)         // window
	// The pseudo-header's addresses lie just before the TCP header.
	be.PutUint16(tcp[16:], checksum(frame[f.tcpOffset()-2*f.addrBytes():f.tcpOffset()+length], uint32(protoTCP+length)))
}

// hosts points at the last four bytes of a frame's source and destination addresses.
func (f family) hosts(frame []byte) (src, dst *[4]byte) {
	last := f.tcpOffset() - 4
	return (*[4]byte)(frame[last-f.addrBytes():]), (*[4]byte)(frame[last:])
}

// endpoints returns a frame's source and destination.
func (f family) endpoints(frame []byte) (src, dst endpoint) {
	from, to := f.hosts(frame)
	tcp := frame[f.tcpOffset():]
	return endpoint{*from, binary.BigEndian.Uint16(tcp)}, endpoint{*to, binary.BigEndian.Uint16(tcp[2:])}
}

// checksum returns the Internet checksum of sum and b, whose length is even.
func checksum(b []byte, sum uint32) uint16 {
	for ; len(b) >= 2; b = b[2:] {
		sum += uint32(binary.BigEndian.Uint16(b))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
