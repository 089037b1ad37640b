package main

import (
	"net"
	"net/netip"
)

// family is an IP version. The benchmark numbers its hosts with IPv4 addresses, and
// IPv6 has those as the last four bytes of its own.
type family int

const (
	ipv4 family = iota
	ipv6
)

// ipv6Prefix is fd00::/96.
var ipv6Prefix = [12]byte{0xfd}

func (f family) addr(host [4]byte) netip.Addr {
	if f == ipv4 {
		return netip.AddrFrom4(host)
	}
	return netip.AddrFrom16([16]byte(append(ipv6Prefix[:], host[:]...)))
}

func (f family) addrPort(e endpoint) netip.AddrPort {
	return netip.AddrPortFrom(f.addr(e.addr), e.port)
}

// subnet returns an address with the mask that leaves so many bits for hosts.
func (f family) subnet(host [4]byte, hostBits int) *net.IPNet {
	addr := f.addr(host)
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen()-hostBits, addr.BitLen())}
}
