package maps

import (
	"bytes"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// templates are the frames that FuzzPacket damages. The kernel gives the fuzzer no
// coverage, so each starts as one that goes deep into the data path.
var templates = []func(*rig, connection) []byte{
	func(_ *rig, c connection) []byte { return arriving(c.up.carrying(40).bytes()) },
	func(_ *rig, c connection) []byte { return arriving(c.down.carrying(41).bytes(), 7) },
	func(_ *rig, c connection) []byte { return arriving(c.up.with(syn, 1<<30, 0).bytes(), 7, 8) },
	func(_ *rig, c connection) []byte {
		return arriving(c.up.with(fin|ack, clientNext, backendNext).bytes())
	},
	func(_ *rig, c connection) []byte { return arriving(c.down.with(rst, backendNext, 0).bytes()) },
	func(_ *rig, c connection) []byte { return arriving(c.up.carrying(1400).bytes()) },
	func(_ *rig, c connection) []byte { return arriving(fragment(c.up.carrying(64).bytes(), 0, false)) },
	func(_ *rig, c connection) []byte {
		c.up.options = true
		return arriving(c.up.carrying(3).bytes())
	},
	func(r *rig, c connection) []byte {
		return arriving(tooBig(r.router, c.up.dst.Addr(), 1280, c.up.reversed().carrying(9).bytes()))
	},
	func(r *rig, c connection) []byte {
		return arriving(tooBig(r.router, c.down.dst.Addr(), 1280, c.down.reversed().bytes()))
	},
}

// fuzzRigs returns a rig for each family, path and protocol, all applied side by side.
func fuzzRigs(t *testing.T, m *Maps) (rigs []*rig) {
	var all Config
	for _, family := range []family{ipv4, ipv6} {
		for _, path := range []Path{PathNAT, PathDSR, PathIPIP} {
			for _, udp := range []bool{false, true} {
				family.vip = netip.AddrPortFrom(family.vip.Addr(), 400+uint16(len(rigs)))
				r := newRig(t, m, hookXDP, family, path, udp)
				all.Frontends, all.Links, rigs = append(all.Frontends, *r.frontend()), r.config.Links, append(rigs, r)
			}
		}
		all.Routes = append(all.Routes, Route{family.everyone, hopTo(gatewayMAC)})
	}
	for port := uint16(1024); port < math.MaxUint16; port++ {
		all.NATPorts = append(all.NATPorts, port)
	}
	must(t, m.Apply(all))
	return rigs
}

// FuzzPacket opens a flow, and sends a frame of it with bytes changed and its end cut off.
// damage holds pairs of an offset and a mask.
func FuzzPacket(f *testing.F) {
	const settings, hooks = 12, 2
	m := openMaps(f, 1<<16)
	for which := range uint16(len(templates) * settings * hooks) {
		f.Add(which, []byte{byte(14 + which%60), byte(which % 3 << 5)}, uint8(which%7/6))
	}

	var rigs []*rig
	var clients int
	f.Fuzz(func(t *testing.T, which uint16, damage []byte, cut uint8) {
		if rigs == nil {
			rigs = fuzzRigs(t, m)
		}
		r := rigs[which%settings]
		r.T, r.hook = t, []hook{hookXDP, hookTC}[which/settings%hooks]
		clients++
		c := r.connect(clients % (1 << 18))

		frame := templates[int(which/settings/hooks)%len(templates)](r, c)
		for pair := range slices.Chunk(damage[:min(len(damage), 12)&^1], 2) {
			frame[int(pair[0])%min(len(frame), 160)] ^= pair[1]
		}
		r.wantNoHarm(frame[:max(len(frame)-int(cut), 14)])
		if clients%200 == 0 {
			r.wantEveryFlowCounted(rigs)
		}
	})
}

func (r *rig) dropCount() (sum uint64) {
	for _, n := range r.counters().Drops {
		sum += n
	}
	return sum
}

// wantNoHarm checks what must hold for any frame at all.
func (r *rig) wantNoHarm(in []byte) {
	r.Helper()
	before := r.dropCount()
	verdict, out, err := r.tryRun(in)
	if err != nil && len(in) < 14+40 {
		return // the kernel makes no skb of less than the IP header that it names
	}
	must(r.T, err)
	drops := r.dropCount() - before

	var fault string
	switch {
	case verdict == passed && (drops != 0 || !bytes.Equal(in, out)):
		fault = "changed or counted"
	case verdict == passed:
	case verdict == dropped && drops != 1:
		fault = "not counted once"
	case verdict == dropped:
	case verdict != sent:
		fault = "an unknown verdict"
	case drops > 0:
		fault = faultOfAnswer(in, out)
	default:
		fault = faultOfForwarded(packetIn(in), packetIn(out))
	}
	if fault != "" {
		r.Errorf("%s at %s, but %s:\n in % x\nout % x", verdict, r.hook, fault, in, out)
	}
}

// packetIn strips Ethernet and VLAN headers.
func packetIn(frame []byte) []byte {
	for frame = frame[12:]; ; frame = frame[4:] {
		if kind := layers.EthernetType(binary.BigEndian.Uint16(frame)); kind != layers.EthernetTypeDot1Q && kind != layers.EthernetTypeQinQ {
			return frame[2:]
		}
	}
}

func faultOfAnswer(in, out []byte) string {
	if !bytes.Equal(out[:6], in[6:12]) {
		return "not to the sender"
	}
	if err, wrong := gopacket.NewPacket(out, layers.LayerTypeEthernet, gopacket.Default).VerifyChecksums(); err == nil && len(wrong) > 0 {
		return "with a wrong checksum"
	}
	return ""
}

// faultOfForwarded wants the packet unchanged, within an outer header, or translated so
// that each checksum is exactly as right or wrong as it was.
func faultOfForwarded(in, out []byte) string {
	if bytes.HasSuffix(out, in) {
		return ""
	}
	if len(out) != len(in) {
		return "of another length"
	}
	if udp, ok := gopacket.NewPacket(in, map[byte]gopacket.LayerType{4: layers.LayerTypeIPv4, 6: layers.LayerTypeIPv6}[in[0]>>4], gopacket.Default).
		Layer(layers.LayerTypeUDP).(*layers.UDP); ok && udp.Checksum == 0 {
		return ""
	}
	if residues(in) != residues(out) {
		return "with a checksum that was not kept in step"
	}
	return ""
}

// residues returns what a receiver's checks add up to, less the parts that never change.
func residues(packet []byte) (sums [2]uint32) {
	sum := func(parts ...[]byte) (total uint32) {
		for i, b := range slices.Concat(parts...) {
			total += uint32(b) << (8 - i%2*8)
		}
		return total % math.MaxUint16
	}
	switch header := 4 * int(packet[0]&0xf); {
	case packet[0]>>4 == 6:
		return [2]uint32{sum(packet)}
	case layers.IPProtocol(packet[9]) == layers.IPProtocolICMPv4:
		return [2]uint32{sum(packet[:header]), sum(packet[header:])}
	default:
		return [2]uint32{sum(packet[:header]), sum(packet[12:20], packet[header:])}
	}
}

// wantEveryFlowCounted ends all flows, which must bring each count back to zero.
func (r *rig) wantEveryFlowCounted(rigs []*rig) {
	r.Helper()
	var keys []TargetKey
	for _, other := range rigs {
		keys = append(keys, other.key(0))
	}
	_, _, err := r.Abort(keys, 0)
	must(r.T, err)
	counters := r.counters()
	for key, traffic := range counters.Traffic {
		if counters.Flows != 0 || traffic.Flows != 0 {
			r.Fatalf("with no flow left, the table counts %d, and %v counts %d", counters.Flows, key, traffic.Flows)
		}
	}
	r.wantHalfOpen(0)
}
