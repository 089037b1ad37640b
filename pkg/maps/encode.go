package maps

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// singleKey is the key of a map with one entry.
const singleKey = uint32(0)

const tick = time.Second / time.Duration(bpfTicksTICKS_PER_SECOND)

func encodeAddr(addr netip.Addr) bpfAddr { return bpfAddr{Bytes: addr.As16()} }

func (a bpfAddr) decode() netip.Addr { return netip.AddrFrom16(a.Bytes).Unmap() }

// swapPort converts to and from network order. It always swaps, since the BPF programs are built only
// for little-endian machines.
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

func decodeListener(addr bpfAddr, port uint16, protocol uint8) Listener {
	return Listener{Address: decodeAddrPort(addr, port), UDP: protocol == unix.IPPROTO_UDP}
}

// mix, hashAddr and scale must match the functions of the same names in bpf/base.h.

func mix(hash, word uint64) uint64 {
	hash = (hash ^ word) * 0x9e3779b97f4a7c15
	return hash ^ hash>>32
}

func hashAddr(addr netip.Addr, word uint32) uint64 {
	bytes := addr.As16()
	return mix(mix(mix(0, binary.LittleEndian.Uint64(bytes[:8])), binary.LittleEndian.Uint64(bytes[8:])), uint64(word))
}

func scale(hash uint64, n uint16) uint16 { return uint16(hash >> 32 * uint64(n) >> 32) }

// home returns the index in the frontends map that l hashes to. find_frontend in bpf/frontend.h starts its search there.
func (l Listener) home() uint16 {
	return scale(hashAddr(l.Address.Addr(), uint32(swapPort(l.Address.Port()))<<8|uint32(l.protocol())), frontendSlots)
}

func (t *bpfTarget) key() TargetKey {
	return TargetKey{decodeListener(t.Listen, t.ListenPort, t.Protocol), decodeAddrPort(t.Backend, t.BackendPort)}
}

func (h Hop) encode() bpfHop {
	record := bpfHop{
		Neighbour:   encodeAddr(h.Neighbour),
		Ifindex:     uint32(h.Interface),
		XdpIfindex:  uint32(h.Port),
		Mtu:         uint32(h.MTU),
		Vlan:        h.VLAN,
		Resolved:    h.MAC != [6]byte{},
		Redirect:    h.Redirect,
		RepliesOnly: h.RepliesOnly,
	}
	copy(record.Macs[:6], h.MAC[:])
	copy(record.Macs[6:], h.SourceMAC[:])
	return record
}

func encodePrefix(prefix netip.Prefix) bpfPrefix {
	const familyBits, mappedBits = 32, 96
	key := bpfPrefix{Bits: familyBits + uint32(prefix.Bits()), Addr: encodeAddr(prefix.Addr())}
	if prefix.Addr().Is4() {
		key.Bits += mappedBits
	} else {
		key.Kind = bpfPrefixKindPREFIX_IPV6
	}
	return key
}

func encodeNote(text string) bpfNote {
	var note bpfNote
	note.Length = uint16(copy(note.Text[:], text))
	return note
}

func (n *bpfNote) decode() string { return string(n.Text[:min(int(n.Length), len(n.Text))]) }
