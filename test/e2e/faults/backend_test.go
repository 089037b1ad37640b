package faults

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// The probes go to another port, so they pass throughout.
func TestFaultsBackendsThatShutTheirServicePort(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, slices.Concat(rig.Modes, rig.L7Modes[2:]), func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		f := rig.NewFaultRig(t, m)
		f.Launch()
		e := f.OpenTraffic()
		expectNoFailure(f)

		reports := []report{{admin.Unanswered, "b1", "SYNs go unanswered", "firewall", "LbdBackendFailing", m.Forward == l4.NAT}}
		reopen := []func(){shutServicePort(f, f.Servers[0], "drop")}
		// Under dsr a refusal goes straight to the client.
		if m.Forward == l4.NAT {
			reports = append(reports, report{admin.Refused, "b2", "connections are refused", "listens", "LbdBackendFailing", true})
			reopen = append(reopen, shutServicePort(f, f.Servers[1], "reject with tcp reset"))
		}
		var crowd rig.Conns
		expectReports(f, reports, func() error {
			// least-conn turns to each backend only if the others' connections stay.
			c, err := f.Dial()
			if err == nil {
				crowd = append(crowd, c)
			} else if m.Forward == l4.NAT {
				return fmt.Errorf("a client was not sent on to the backend that works: %w", err)
			}
			return nil
		})
		rig.Check(t, f.AllReady())
		crowd.Close()

		for _, undo := range reopen {
			undo()
		}
		f.ExpectRecovery(e)
		expectCleared(f, reports)
	})
}

// shutServicePort has a backend's firewall give a verdict on each new connection.
func shutServicePort(f *rig.FaultRig, backend *lab.Host, verdict string) (undo func()) {
	f.T.Helper()
	rig.Installed(f.T, "nft")
	f.Shell(backend, fmt.Sprintf("nft 'table inet shut { chain input { type filter hook input priority 0; tcp dport %s tcp flags syn %s; }; }'", rig.EchoPort, verdict))
	return func() { f.Shell(backend, "nft delete table inet shut") }
}

func TestFaultsABackendWithoutARoute(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.Modes[:2], func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		f := rig.NewFaultRig(t, m)
		f.Config.SetPoolKey("health", "{type: tcp, downAfter: 10m}") // The pool fails open meanwhile.
		f.AddBackend()
		f.Launch()
		f.Shell(f.Node, "ip route add unreachable "+f.Config.Members[0].IP)
		expectReports(f, []report{{admin.NoRoute, "", "no route", "Add the route", "LbdDroppingPackets", false}}, func() error {
			// Whether this fails depends on whether lbd has seen the route yet.
			if c, err := f.Dial(); err == nil {
				c.Close()
			}
			return nil
		})
	})
}
