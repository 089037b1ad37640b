package wire

import (
	"net"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

func addrOf(b []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// FuzzFrame checks that any frame can be read, and that gopacket reads the same from a well-formed one.
func FuzzFrame(f *testing.F) {
	own := net.HardwareAddr{2, 0, 0, 0, 0, 0}
	for _, text := range []string{"10.0.0.100:80", "[fd00::100]:80"} {
		end := netip.MustParseAddrPort(text)
		for _, seed := range []Frame{WhoHas(own, end.Addr()), Announcement(own, end.Addr()), Reset(end, end, 1, 2).Frame(own)} {
			f.Add(seed.EtherType, seed.Packet)
		}
	}
	f.Fuzz(func(t *testing.T, etherType uint16, packet []byte) {
		frame := Frame{EtherType: etherType, Packet: packet}
		claimed, segment := frame.Claimed(), frame.Segment()
		if !claimed.IsValid() && segment == (Segment{}) {
			return
		}
		want := gopacket.NewPacket(packet, layers.EthernetType(etherType), gopacket.Default)
		for _, layer := range want.Layers() {
			switch l := layer.(type) {
			case *layers.ARP:
				if l.HwAddressSize == MACLen && l.ProtAddressSize == net.IPv4len && claimed != addrOf(l.SourceProtAddress) {
					t.Errorf("the ARP packet claims %v, want %v", claimed, l.SourceProtAddress)
				}
			case *layers.ICMPv6NeighborAdvertisement:
				if claimed != addrOf(l.TargetAddress) {
					t.Errorf("the advertisement claims %v, want %v", claimed, l.TargetAddress)
				}
			case *layers.TCP:
				if want.ErrorLayer() != nil {
					return
				}
				src, dst := want.NetworkLayer().NetworkFlow().Endpoints()
				from, to := netip.AddrPortFrom(addrOf(src.Raw()), uint16(l.SrcPort)), netip.AddrPortFrom(addrOf(dst.Raw()), uint16(l.DstPort))
				if segment != (Segment{From: from, To: to, Seq: l.Seq, Ack: l.Ack, Flags: TCPFlags(l.Contents[13]), Window: l.Window}) {
					t.Errorf("the segment is %+v, want %v", segment, want)
				}
			}
		}
	})
}
