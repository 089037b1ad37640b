package main

import (
	"encoding/binary"
	"net/netip"
)

// A frame is Ethernet, IPv4 and TCP without options, then payload or padding.
const (
	frameBytes   = 64
	ipOffset     = 14
	tcpOffset    = 34
	headerBytes  = 54
	payloadBytes = frameBytes - headerBytes
)

type frame [frameBytes]byte

// endpoint is an IPv4 address and a port. Unlike netip.AddrPort it holds no
// pointer, so the garbage collector need not scan a million of them.
type endpoint struct {
	addr [4]byte
	port uint16
}

func (e endpoint) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(e.addr), e.port)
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

// encode writes s into f, addressed to the node and with right checksums.
func (s *segment) encode(f *frame) {
	const etherTypeIPv4, protoTCP, dontFragment, ttl = 0x0800, 6, 0x4000, 64
	be := binary.BigEndian
	end := headerBytes
	if s.flags&flagPSH != 0 {
		end = frameBytes
	}

	*f = frame{}
	copy(f[0:], nodeMAC[:])
	copy(f[6:], gatewayMAC[:])
	be.PutUint16(f[12:], etherTypeIPv4)

	ip := f[ipOffset:tcpOffset]
	ip[0] = 0x45 // version 4, five words
	be.PutUint16(ip[2:], uint16(end-ipOffset))
	be.PutUint16(ip[6:], dontFragment)
	ip[8], ip[9] = ttl, protoTCP
	copy(ip[12:], s.src.addr[:])
	copy(ip[16:], s.dst.addr[:])
	be.PutUint16(ip[10:], checksum(ip, 0))

	tcp := f[tcpOffset:]
	be.PutUint16(tcp[0:], s.src.port)
	be.PutUint16(tcp[2:], s.dst.port)
	be.PutUint32(tcp[4:], s.seq)
	be.PutUint32(tcp[8:], s.ack)
	tcp[12], tcp[13] = 0x50, byte(s.flags) // five words
	be.PutUint16(tcp[14:], 0xffff)         // window
	// The pseudo-header's addresses lie just before the TCP header.
	be.PutUint16(tcp[16:], checksum(f[tcpOffset-8:end], uint32(protoTCP+end-tcpOffset)))
}

// endpoints returns the frame's source and destination.
func (f *frame) endpoints() (src, dst endpoint) {
	be := binary.BigEndian
	return endpoint{[4]byte(f[ipOffset+12:]), be.Uint16(f[tcpOffset:])},
		endpoint{[4]byte(f[ipOffset+16:]), be.Uint16(f[tcpOffset+2:])}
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
