package test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/lbd/lbd/internal/admin"
)

func TestFaultsMoreRefusalsThanTheRateLimit(t *testing.T) {
	// It is not parallel, since it must send faster than the limit of 10,000 a second.
	inModes(t, modes[:2], func(t *testing.T, m mode) {
		f := newFaultRig(t, m)
		f.addServer("b")
		f.config.members[0].weight = 0
		f.config.service, f.config.pool, f.config.web = []string{"protocol: udp"}, nil, nil
		f.saveConfig()
		f.restart()
		socket, err := f.client.ListenPacket("udp4", ":0")
		check(t, err)
		defer socket.Close()
		service := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(net.JoinHostPort(vip, echoPort)))

		f.expectReports([]report{{admin.AnswersSuppressed, "", "rate limit", "allow", "LbdAnswersSuppressed", false}}, func() error {
			for range 2000 {
				if _, err := socket.WriteTo(make([]byte, 100), service); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
