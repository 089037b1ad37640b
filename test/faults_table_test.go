package test

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
)

// room is how many connections fit in the tests below.
const room = 64

func TestFaultsFullFlowTable(t *testing.T) {
	t.Parallel()
	inModes(t, modes[:2], func(t *testing.T, m mode) {
		t.Parallel()
		f := newFaultRig(t, m)
		f.config.maxFlows = room
		f.launch()
		f.runOutOf(report{admin.TableFull, "", "flow table is full", "node.maxFlows", "LbdDroppingPackets", false})
	})
}

func TestFaultsSpentNATPorts(t *testing.T) {
	t.Parallel()
	inModes(t, modes[:2], func(t *testing.T, m mode) {
		t.Parallel()
		f := newFaultRig(t, m)
		f.config.node = []string{"natPorts: 2000-2063"}
		f.addBackend()
		f.launch()
		f.runOutOf(
			report{admin.NoNATPort, "", "NAT ports have run out", "node.natPorts", "LbdDroppingPackets", false},
			report{admin.PortsExhausted, "b1", "NAT ports are in use", "node.natPorts", "LbdBackendFailing", false})
	})
}

// runOutOf opens connections until lbd refuses one, and closes them again.
func (f *faultRig) runOutOf(reports ...report) {
	t := f.t
	t.Helper()
	e := f.establish()
	f.expectNoFailure()

	var crowd conns
	for {
		began := time.Now()
		c, err := f.dial()
		if errors.Is(err, syscall.ECONNREFUSED) && time.Since(began) < atOnce {
			break
		} else if err != nil {
			t.Fatalf("after %v: %v; want a refusal at once\ndrops: %v", ms(time.Since(began)), err, nonzero(f.status().Drops))
		}
		if crowd = append(crowd, c); len(crowd)+len(e.conns) > room {
			t.Fatalf("more than %d connections fit", room)
		}
	}
	t.Logf("%d connections fit; drops: %v", len(crowd)+len(e.conns), nonzero(f.status().Drops))

	f.expectReports(reports, func() error {
		// A slot or a port that was resting may yet admit one.
		c, err := f.dial()
		if err == nil {
			crowd = append(crowd, c)
		} else if !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		return nil
	})
	e.conns.expectAlive(t, "the fault")
	crowd.expectAlive(t, "the fault")
	check(t, f.postAfresh()) // The L7 tier needs neither.
	f.expectNodeReady()

	for _, c := range crowd {
		check(t, c.Conn.(*net.TCPConn).SetLinger(0))
	}
	crowd.close()
	f.expectRecovery(e)
	f.expectNoResets()
	f.expectToPass(reports)
}
