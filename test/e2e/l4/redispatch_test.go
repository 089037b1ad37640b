package l4

import (
	"errors"
	"os"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// natModes holds each hook with each way to balance.
var natModes = []rig.Mode{
	{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.Maglev}, {Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn},
	{Forward: l4.NAT, Hook: l4.HookTC, Balance: l4.Maglev}, {Forward: l4.NAT, Hook: l4.HookTC, Balance: l4.LeastConn},
}

func TestAKilledBackendCostsNoNewConnection(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natModes, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m)
		r.Open(30)

		_ = backends[0].Process.Stop(os.Kill)
		expectServedAtFirstSYN(r, 100, "b1")
		r.AwaitState(rig.Draining, "b1")

		// Now no probe takes a dead backend out.
		_ = r.LBD.Stop(os.Kill)
		_ = backends[1].Process.Stop(os.Kill)
		expectServedAtFirstSYN(r, 100, "b1", "b2")

		backends[1].Start()
		eventually.Succeeds(t, rig.Patience, func() error {
			if r.Sample(10)["b2"] == 0 {
				return errors.New("b2 gets no connection")
			}
			return nil
		})
	})
}

// expectServedAtFirstSYN asks the client's kernel, so a busy machine cannot fail it. A connection
// that went to a dead backend first must have agreed on the options that any other does.
func expectServedAtFirstSYN(r *rig.Rig, n int, dead ...string) {
	r.T.Helper()
	const sack, windowScale = 2, 4 // bits of tcpi_options
	all := r.Open(n)
	for _, c := range all {
		info, err := c.TCPInfo()
		rig.Check(r.T, err)
		if info.Total_retrans > 0 || info.Options&(sack|windowScale) != sack|windowScale || info.Snd_mss < 1400 {
			r.T.Fatalf("a connection to %s had %d retransmissions, the options %#x and an MSS of %d", c.Backend, info.Total_retrans, info.Options, info.Snd_mss)
		}
	}
	for _, name := range dead {
		if all.Spread()[name] > 0 {
			r.T.Errorf("the connections went to %v", all.Spread())
		}
	}
}

func TestASYNThatABackendLeavesUnansweredGoesToAnother(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natModes[1:3], func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m)
		_ = r.LBD.Stop(os.Kill)
		r.Shell(backends[0].Host, "ip address flush dev eth0")

		retransmitted := 0
		for _, c := range r.Open(60) {
			info, err := c.TCPInfo()
			rig.Check(t, err)
			retransmitted += int(info.Total_retrans)
		}
		// Only the first SYN after each spell of passing it over finds the silent backend.
		if retransmitted == 0 || retransmitted > 5 {
			t.Errorf("%d SYNs were sent again", retransmitted)
		}
	})
}
