package test

import (
	"net"
	"testing"
	"time"
)

func TestFaultsFullFlowTable(t *testing.T) {
	t.Parallel()
	f := newFaultRig(t, usualMode)
	f.config.maxFlows = 64
	f.launch()
	f.runOutOf("table_full")
}

func TestFaultsSpentNATPorts(t *testing.T) {
	t.Parallel()
	f := newFaultRig(t, modes[1])
	f.config.node = []string{"natPorts: 2000-2063"}
	f.addBackend()
	f.launch()
	f.runOutOf("no_nat_port")
}

// runOutOf opens connections until the data path drops for a reason, and closes them again.
func (f *faultRig) runOutOf(reason string) {
	t := f.t
	t.Helper()
	const room = 64
	e := f.establish()
	dropped := func() bool { return f.metrics()[`lbd_l4_drops_total{reason="`+reason+`"}`] > 0 }
	if dropped() {
		t.Fatalf("lbd counts %s before the fault", reason)
	}

	var crowd conns
	var waiting chan error
	for waiting == nil {
		if len(crowd)+len(e.conns) > room {
			t.Fatalf("more than %d connections fit", room)
		}
		var c *conn
		dialed := make(chan error, 1)
		go func() {
			var err error
			c, err = f.dial()
			dialed <- err
		}()
		for before := len(crowd); len(crowd) == before && waiting == nil; {
			select {
			case err := <-dialed:
				if err != nil {
					t.Fatalf("%v\ndrops: %v", err, nonzero(f.status().Drops))
				}
				crowd = append(crowd, c)
			case <-time.After(100 * time.Millisecond):
				if dropped() {
					waiting = dialed
				}
			}
		}
	}
	t.Logf("%d connections fit; drops: %v", len(crowd)+len(e.conns), nonzero(f.status().Drops))

	e.conns.expectAlive(t, reason)
	crowd.expectAlive(t, reason)
	check(t, f.postAfresh()) // The L7 tier needs neither.
	f.expectNodeReady()

	for _, c := range crowd {
		check(t, c.Conn.(*net.TCPConn).SetLinger(0))
	}
	crowd.close()
	// Its repeated SYN gets through, unless a busy machine has used up its time.
	t.Logf("the client that waited ended its dial with the error %v", <-waiting)
	f.expectRecovery(e)
	f.expectNoResets()
}
