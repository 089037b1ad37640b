package faults

import (
	"net"
	"net/netip"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestFaultsMoreRefusalsThanTheRateLimit(t *testing.T) {
	// It is not parallel, since it must send faster than the limit of 10,000 a second.
	rig.InModes(t, rig.Modes[:2], func(t *testing.T, m rig.Mode) {
		f := rig.NewFaultRig(t, m)
		f.AddServer("b")
		f.Config.Members[0].Weight = 0
		f.Config.Service, f.Config.Pool, f.Config.Web = []string{"protocol: udp"}, nil, nil
		f.SaveConfig()
		f.Restart()
		socket, err := f.Client.ListenPacket("udp4", ":0")
		rig.Check(t, err)
		defer socket.Close()
		service := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(net.JoinHostPort(rig.VIP, rig.EchoPort)))

		expectReports(f, []report{{admin.AnswersSuppressed, "", "rate limit", "allow", "LbdAnswersSuppressed", false}}, func() error {
			for range 2000 {
				if _, err := socket.WriteTo(make([]byte, 100), service); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
