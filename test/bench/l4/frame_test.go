package main

import (
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

func TestFramesAreValidTCP(t *testing.T) {
	client, vip := site(1).client(7), site(1).vip()
	for s, payload := range map[segment]int{syn(client, vip): 0, request(client, vip): payloadBytes} {
		var f frame
		s.encode(&f)
		packet := gopacket.NewPacket(f[:], layers.LayerTypeEthernet, gopacket.Default)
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
		if src, dst := f.endpoints(); src != client || dst != vip {
			t.Errorf("endpoints = %v, %v; want %v, %v", src, dst, client, vip)
		}
	}
}
