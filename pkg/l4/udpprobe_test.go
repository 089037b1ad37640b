package l4_test

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestRefusesUDPAsksTheWayThatClientsGo(t *testing.T) {
	const closedPort, silence = port + 1, 300 * time.Millisecond
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		r.holdVIPs(t)
		for _, f := range families {
			r.far.HoldVIP(dsrVIP.in(f).String())
			r.far.Unwrap(r.node.in(f), dsrVIP.in(f))
		}
		must(t, r.lab.Err())
		r.serve(t, r.far, "far", dsrVIP.both(port)...)
		refuses := func(listen, backend netip.AddrPort, wait time.Duration) bool {
			ctx, cancel := context.WithTimeout(t.Context(), wait)
			defer cancel()
			refused, err := r.RefusesUDP(ctx, listen, backend)
			must(t, err)
			return refused
		}

		absent := place{front, 99}
		for forward, m := range map[l4.Forward]*machine{l4.DSR: r.one, l4.IPIP: r.far} {
			// The closed port is open on the backend's own address, where no client sends.
			r.serve(t, m, m.String(), m.both(closedPort)...)
			open := l4.Service{Name: "open", Protocol: l4.UDP, Forward: forward, Listen: dsrVIP.both(port), Backends: backends(m.both(port)...)}
			closed := l4.Service{Name: "closed", Protocol: l4.UDP, Forward: forward, Listen: dsrVIP.both(closedPort), Backends: backends(append(m.both(closedPort), absent.both(closedPort)...)...)}
			r.apply(t, open, closed)
			for _, f := range families {
				eventually.True(t, patience, "the server that listens is not said to refuse", func() bool { return !refuses(dsrVIP.at(f, port), m.at(f, port), silence) })
				expectEqual(t, "a closed port refuses", refuses(dsrVIP.at(f, closedPort), m.at(f, closedPort), patience), true)
				expectEqual(t, "an absent host refuses", refuses(dsrVIP.at(f, closedPort), absent.at(f, closedPort), 0), true)
			}
		}
		_, err := r.RefusesUDP(t.Context(), natVIP.at(ipv4, port), r.one.at(ipv4, port))
		expectError(t, err, "no UDP service forwards")
	})
}
