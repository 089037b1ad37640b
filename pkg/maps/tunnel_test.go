package maps

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// outer is what a test may expect of an outer header, beside the usual.
type outer struct {
	class        uint8
	fragmentable bool
	id           uint16
}

// wrap puts a client's packet inside the header of the rig's tunnel.
func (r *rig) wrap(packet []byte, o outer) []byte {
	protocol := layers.IPProtocolIPv4
	if packet[0]>>4 == 6 {
		protocol = layers.IPProtocolIPv6
	}
	src, dst := r.nat.Addr().AsSlice(), r.backend.Addr().AsSlice()
	var header gopacket.SerializableLayer = &layers.IPv6{
		Version: 6, TrafficClass: o.class, HopLimit: 64, NextHeader: protocol, SrcIP: src, DstIP: dst,
		FlowLabel: uint32(hashAddr(r.client.Addr(), uint32(swapPort(r.client.Port())))) & 0xfffff,
	}
	if r.backend.Addr().Is4() {
		ip := &layers.IPv4{Version: 4, TOS: o.class, Id: o.id, TTL: 64, Protocol: protocol, SrcIP: src, DstIP: dst}
		if !o.fragmentable {
			ip.Flags = layers.IPv4DontFragment
		}
		header = ip
	}
	buffer := gopacket.NewSerializeBuffer()
	must(r.T, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, header, gopacket.Payload(packet)))
	return buffer.Bytes()
}

// overhead is what the way to the backend adds to a packet.
func (r *rig) overhead() int {
	switch {
	case r.path != PathIPIP:
		return 0
	case r.backend.Addr().Is4():
		return ipv4.headerBytes
	}
	return ipv6.headerBytes
}

// eachTunnel runs a test for each hook, and each family inside each. Every one has
// a backend address of its own, of which no router has said anything yet.
func eachTunnel(t *testing.T, test func(r *rig)) {
	m := mapsForSettings(t)
	for _, hook := range []hook{hookXDP, hookTC} {
		for _, inside := range []family{ipv4, ipv6} {
			for _, outside := range []family{ipv4, ipv6} {
				m.used++
				backend := outside.backend.Addr().AsSlice()
				binary.BigEndian.PutUint16(backend[len(backend)-2:], 1<<15+m.used)
				addr, _ := netip.AddrFromSlice(backend)
				inside.vip = netip.AddrPortFrom(inside.vip.Addr(), 400+m.used)
				inside.nat, inside.backend, inside.router = outside.nat, netip.AddrPortFrom(addr, inside.vip.Port()), outside.router
				t.Run(fmt.Sprint(hook, "/", inside.name, " in ", outside.name), func(t *testing.T) {
					test(newRig(t, m.Maps, hook, inside, PathIPIP, false))
				})
			}
		}
	}
}

// sized returns s as a packet of that many bytes.
func (s segment) sized(bytes int) []byte { return s.carrying(bytes - len(s.bytes())).bytes() }

// wantRoom expects the largest packet that is forwarded, and that one more byte is refused.
func (r *rig) wantRoom(s segment, bytes int) {
	r.Helper()
	r.wantSent(arriving(s.sized(bytes)), r.toBackend(s.sized(bytes)))
	r.wantTooBig(s.sized(bytes+1), bytes)
}

func (r *rig) wantTooBig(packet []byte, mtu int) {
	r.Helper()
	r.wantSent(arriving(packet), toSender(tooBig(r.vip.Addr(), r.client.Addr(), uint16(mtu), packet[:256])))
}

// reportOf is a router's word on the tunnel. It quotes no more than a router must.
func (r *rig) reportOf(mtu uint16) []byte {
	return tooBig(r.router, r.nat.Addr(), mtu, r.wrap(r.opening(0).sized(1300), outer{})[:r.overhead()+8])
}

// hear passes a packet to the host, through the tc program that sits behind XDP.
func (r *rig) hear(packet []byte) {
	r.Helper()
	r.wantPassed(arriving(packet))
	behind := *r
	behind.hook = hookTC
	behind.wantPassed(arriving(packet))
}

func TestTheOuterHeader(t *testing.T) {
	eachTunnel(t, func(r *rig) {
		c := r.connect(0)
		packet := c.up.sized(101)
		r.wantSent(arriving(packet), r.toBackend(packet))
		r.wantSent(arriving(packet, 100, 200), r.toBackend(packet))
		r.wantRoom(c.up, 1400-r.overhead())

		const class = 0xb9 // expedited forwarding, and ECN
		marked := patched(packet, 1, class)
		if r.name == ipv6.name {
			marked = patched(packet, 0, 6<<4|class>>4, class&0xf<<4|5) // and a label of its own
		}
		r.wantSent(arriving(marked), toBackend(r.wrap(marked, outer{class: class})))

		reporter := r.client.Addr().Next()
		message := tooBig(reporter, r.vip.Addr(), 1280, c.up.reversed().sized(200))
		r.wantSent(arriving(message), r.toBackend(message))

		r.frontend().Targets[0].Hop.MTU = 9000
		r.frontend().Stateless = true
		r.apply()
		if r.hook == hookXDP { // on Linux 6.1, a test run at tc takes one page at most
			r.wantRoom(c.up, 9000-r.overhead())
		}

		r.client = r.opening(1).src
		flowless := c.up.between(r.client, r.vip).bytes()
		r.wantSent(arriving(flowless), r.toBackend(flowless))
	})
}

func TestATunnelFollowsWhatRoutersSayOfItsPath(t *testing.T) {
	eachTunnel(t, func(r *rig) {
		up := r.connect(0).up

		elsewhere := *r
		elsewhere.backend = netip.AddrPortFrom(r.nat.Addr().Next(), 1)
		r.hear(elsewhere.reportOf(1340))
		elsewhere = *r
		elsewhere.nat = netip.AddrPortFrom(r.nat.Addr().Next(), 1)
		r.hear(elsewhere.reportOf(1340))
		r.hear(patched(r.reportOf(1340), r.overhead(), 3, 1)) // another error
		r.hear(r.reportOf(1450))
		r.wantRoom(up, 1400-r.overhead())

		r.hear(r.reportOf(1360))
		r.hear(r.reportOf(1380))
		r.wantRoom(up, 1360-r.overhead())

		now, err := r.now()
		must(r.T, err)
		key := bpfTunnel{Entry: encodeAddr(r.nat.Addr()), Exit: encodeAddr(r.backend.Addr())}
		var path bpfPathMtu
		must(r.T, r.objects.PathMtus.Lookup(key, &path))
		if left := time.Duration(path.Until-now) * tick; left > 10*time.Minute || left < 9*time.Minute {
			r.Errorf("it is remembered for %v", left)
		}
		path.Until = now
		must(r.T, r.objects.PathMtus.Put(key, path))
		r.wantRoom(up, 1400-r.overhead())
	})
}

func TestAPathNarrowerThanAClientCanGo(t *testing.T) {
	eachTunnel(t, func(r *rig) {
		up := r.connect(0).up
		r.hear(r.reportOf(68))
		room := 1280 - r.overhead()
		if r.backend.Addr().Is4() {
			room = 576 - r.overhead()
		}

		// Neither packet's sender would heed an answer.
		stubborn := up.sized(1280)
		if r.name == ipv4.name {
			r.wantRoom(up, room)
			stubborn = patched(stubborn, 6, 0) // without DF
		} else {
			r.wantTooBig(up.sized(1281), 1280)
		}
		switch {
		case r.backend.Addr().Is4():
			ids := map[uint16]bool{}
			for range 4 {
				_, out := r.run(arriving(stubborn))
				id := binary.BigEndian.Uint16(out[14+4:])
				ids[id] = true
				if want := toBackend(r.wrap(stubborn, outer{fragmentable: true, id: id})); !bytes.Equal(out, want) {
					r.Errorf("sent % x\nwant % x", out, want)
				}
			}
			if len(ids) == 1 {
				r.Errorf("all packets have one identification: %v", ids)
			}
		case r.name == ipv4.name:
			r.wantTooBig(stubborn, room)
		default:
			r.wantDropped(arriving(stubborn), "too_big")
		}
	})
}

func TestXDPLeavesATunnelToTCUnchanged(t *testing.T) {
	eachTunnel(t, func(r *rig) {
		r.frontend().Targets[0].Hop.MAC = mac{}
		r.apply()
		packet := r.opening(0).bytes()
		if r.hook == hookXDP {
			r.wantPassed(arriving(packet))
		} else {
			r.wantSent(arriving(packet), framed(nodeMAC, mac{}, r.wrap(packet, outer{})))
		}
	})
}
