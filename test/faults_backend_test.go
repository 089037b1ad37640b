package test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// The probes go to another port, so they pass throughout.
func TestFaultsBackendsThatShutTheirServicePort(t *testing.T) {
	t.Parallel()
	inModes(t, slices.Concat(modes, l7Modes[2:]), func(t *testing.T, m mode) {
		t.Parallel()
		f := newFaultRig(t, m)
		f.launch()
		e := f.establish()
		f.expectNoFailure()

		reports := []report{{admin.Unanswered, "b1", "SYNs go unanswered", "firewall", "LbdBackendFailing", m.forward == l4.NAT}}
		reopen := []func(){f.shutServicePort(f.servers[0], "drop")}
		// Under dsr a refusal goes straight to the client.
		if m.forward == l4.NAT {
			reports = append(reports, report{admin.Refused, "b2", "connections are refused", "listens", "LbdBackendFailing", true})
			reopen = append(reopen, f.shutServicePort(f.servers[1], "reject with tcp reset"))
		}
		var crowd conns
		f.expectReports(reports, func() error {
			// least-conn turns to each backend only if the others' connections stay.
			c, err := f.dial()
			if err == nil {
				crowd = append(crowd, c)
			} else if m.forward == l4.NAT {
				return fmt.Errorf("a client was not sent on to the backend that works: %w", err)
			}
			return nil
		})
		check(t, f.allReady())
		crowd.close()

		for _, undo := range reopen {
			undo()
		}
		f.expectRecovery(e)
		f.expectToPass(reports)
	})
}

// shutServicePort has a backend's firewall give a verdict on each new connection.
func (f *faultRig) shutServicePort(backend *lab.Host, verdict string) (undo func()) {
	f.t.Helper()
	installed(f.t, "nft")
	f.shell(backend, fmt.Sprintf("nft 'table inet shut { chain input { type filter hook input priority 0; tcp dport %s tcp flags syn %s; }; }'", echoPort, verdict))
	return func() { f.shell(backend, "nft delete table inet shut") }
}

func TestFaultsABackendWithoutARoute(t *testing.T) {
	t.Parallel()
	inModes(t, modes[:2], func(t *testing.T, m mode) {
		t.Parallel()
		f := newFaultRig(t, m)
		f.config.setPoolKey("health", "{type: tcp, downAfter: 10m}") // The pool fails open meanwhile.
		f.addBackend()
		f.launch()
		f.shell(f.node, "ip route add unreachable "+f.config.members[0].ip)
		f.expectReports([]report{{admin.NoRoute, "", "no route", "Add the route", "LbdDroppingPackets", false}}, func() error {
			// Whether this fails depends on whether lbd has seen the route yet.
			if c, err := f.dial(); err == nil {
				c.Close()
			}
			return nil
		})
	})
}
