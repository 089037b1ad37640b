package main

import (
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

func TestFramesAreValidTCP(t *testing.T) {
	t.Run("ipv4", func(t *testing.T) { testFrames(t, site{family: ipv4}) })
	t.Run("ipv6", func(t *testing.T) { testFrames(t, site{family: ipv6}) })
}

func testFrames(t *testing.T, at site) {
	client, vip := at.client(7), at.vip()
	for s, payload := range map[segment]int{syn(client, vip): 0, request(client, vip): payloadBytes} {
		f := make([]byte, at.frameBytes())
		at.encode(f, s)
		packet := gopacket.NewPacket(f, layers.LayerTypeEthernet, gopacket.Default)
		tcp, ok := packet.TransportLayer().(*layers.TCP)
		if !ok {
			t.Fatalf("not TCP: %v", packet)
		}
		if err := tcp.SetNetworkLayerForChecksum(packet.NetworkLayer()); err != nil {
			t.Fatal(err)
		}
		if err, wrong := packet.VerifyChecksums(); err != nil || len(wrong) > 0 {
			t.Errorf("wrong checksums in %v: %v, %v", packet, wrong, err)
		}
		if tcp.Seq != s.seq || tcp.Ack != s.ack || tcp.SYN != (payload == 0) || len(tcp.Payload) != payload {
			t.Errorf("%+v became %v", s, packet)
		}
		if src, dst := at.endpoints(f); src != client || dst != vip {
			t.Errorf("endpoints = %v, %v; want %v, %v", src, dst, client, vip)
		}
	}
}
