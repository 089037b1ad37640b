package maps

import (
	"math/bits"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// only is the key of a map with one entry.
const only = uint32(0)

const tick = time.Second / time.Duration(bpfTicksTICKS_PER_SECOND)

func encodeAddr(addr netip.Addr) bpfAddr { return bpfAddr{Bytes: addr.As16()} }

func (a bpfAddr) decode() netip.Addr { return netip.AddrFrom16(a.Bytes).Unmap() }

// swapPort converts to and from network order. The objects are little-endian only.
func swapPort(port uint16) uint16 { return bits.ReverseBytes16(port) }

func decodeAddrPort(addr bpfAddr, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(addr.decode(), swapPort(port))
}

func (l Listener) protocol() uint8 {
	if l.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

func (l Listener) encode() bpfFrontendKey {
	return bpfFrontendKey{Addr: encodeAddr(l.Address.Addr()), Port: swapPort(l.Address.Port()), Protocol: uint16(l.protocol())}
}

func (k bpfFrontendKey) decode() Listener {
	return Listener{Address: decodeAddrPort(k.Addr, k.Port), UDP: k.Protocol == unix.IPPROTO_UDP}
}

func (t *bpfTarget) key() TargetKey {
	return TargetKey{
		Listener: bpfFrontendKey{Addr: t.Listen, Port: t.ListenPort, Protocol: uint16(t.Protocol)}.decode(),
		Backend:  decodeAddrPort(t.Backend, t.BackendPort),
	}
}

func (h Hop) encode() bpfHop {
	record := bpfHop{
		Neighbour:  encodeAddr(h.Neighbour),
		Ifindex:    uint32(h.Interface),
		XdpIfindex: uint32(h.Port),
		Mtu:        uint32(h.MTU),
		Vlan:       h.VLAN,
		Resolved:   h.MAC != [6]byte{},
	}
	copy(record.Macs[:6], h.MAC[:])
	copy(record.Macs[6:], h.SourceMAC[:])
	return record
}

func encodePrefix(prefix netip.Prefix) bpfRouteKey {
	const familyBits, mappedBits = 32, 96
	key := bpfRouteKey{Bits: familyBits + uint32(prefix.Bits()), Addr: prefix.Addr().As16()}
	if prefix.Addr().Is4() {
		key.Bits += mappedBits
	} else {
		key.Ipv6 = 1
	}
	return key
}

func encodeNote(text string) bpfNote {
	var note bpfNote
	note.Length = uint16(copy(note.Text[:], text))
	return note
}

func (n *bpfNote) decode() string { return string(n.Text[:min(int(n.Length), len(n.Text))]) }
