package faults

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/test/internal/rig"
)

// room is how many connections fit in the tests below.
const room = 64

func TestFaultsFullFlowTable(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.Modes[:2], func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		f := rig.NewFaultRig(t, m)
		f.Config.MaxFlows = room
		f.Launch()
		runOutOf(f, report{admin.TableFull, "", "flow table is full", "node.maxFlows", "LbdDroppingPackets", false})
	})
}

func TestFaultsSpentNATPorts(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.Modes[:2], func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		f := rig.NewFaultRig(t, m)
		f.Config.Node = []string{"natPorts: 2000-2063"}
		f.AddBackend()
		f.Launch()
		runOutOf(f,
			report{admin.NoNATPort, "", "NAT ports have run out", "node.natPorts", "LbdDroppingPackets", false},
			report{admin.PortsExhausted, "b1", "NAT ports are in use", "node.natPorts", "LbdBackendFailing", false})
	})
}

// runOutOf opens connections until lbd refuses one, and closes them again.
func runOutOf(f *rig.FaultRig, reports ...report) {
	t := f.T
	t.Helper()
	e := f.OpenTraffic()
	expectNoFailure(f)

	var crowd rig.Conns
	for {
		began := time.Now()
		c, err := f.Dial()
		if errors.Is(err, syscall.ECONNREFUSED) && time.Since(began) < rig.ImmediateReset {
			break
		} else if err != nil {
			t.Fatalf("after %v: %v; want a refusal at once\ndrops: %v", rig.Round(time.Since(began)), err, rig.Nonzero(f.Status().Drops))
		}
		if crowd = append(crowd, c); len(crowd)+len(e.Conns) > room {
			t.Fatalf("more than %d connections fit", room)
		}
	}
	t.Logf("%d connections fit; drops: %v", len(crowd)+len(e.Conns), rig.Nonzero(f.Status().Drops))

	expectReports(f, reports, func() error {
		// A slot or a port that was resting may yet admit one.
		c, err := f.Dial()
		if err == nil {
			crowd = append(crowd, c)
		} else if !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		return nil
	})
	e.Conns.ExpectAlive(t, "the fault")
	crowd.ExpectAlive(t, "the fault")
	rig.Check(t, f.PostOnNewConnection()) // The L7 tier needs neither.
	f.ExpectNodeReady()

	for _, c := range crowd {
		rig.Check(t, c.Conn.(*net.TCPConn).SetLinger(0))
	}
	crowd.Close()
	f.ExpectRecovery(e)
	f.ExpectNoResets()
	expectCleared(f, reports)
}
