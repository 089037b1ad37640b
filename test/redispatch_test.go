package test

import (
	"errors"
	"os"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// natModes holds each hook with each way to balance.
var natModes = []mode{
	{l4.NAT, l4.HookXDP, l4.Maglev}, {l4.NAT, l4.HookXDP, l4.LeastConn},
	{l4.NAT, l4.HookTC, l4.Maglev}, {l4.NAT, l4.HookTC, l4.LeastConn},
}

func TestAKilledBackendCostsNoNewConnection(t *testing.T) {
	t.Parallel()
	inModes(t, natModes, func(t *testing.T, m mode) {
		r, backends := serving(t, m)
		r.open(30)

		_ = backends[0].process.Stop(os.Kill)
		r.expectServedAtFirstSYN(100, "b1")
		r.awaitState(draining, "b1")

		// Now no probe takes a dead backend out.
		_ = r.lbd.Stop(os.Kill)
		_ = backends[1].process.Stop(os.Kill)
		r.expectServedAtFirstSYN(100, "b1", "b2")

		backends[1].start()
		eventually.Succeeds(t, patience, func() error {
			if r.sample(10)["b2"] == 0 {
				return errors.New("b2 gets no connection")
			}
			return nil
		})
	})
}

// expectServedAtFirstSYN asks the client's kernel, so a busy machine cannot fail it. A connection
// that went to a dead backend first must have agreed on the options that any other does.
func (r *rig) expectServedAtFirstSYN(n int, dead ...string) {
	r.t.Helper()
	const sack, windowScale = 2, 4 // bits of tcpi_options
	all := r.open(n)
	for _, c := range all {
		info, err := c.tcpInfo()
		check(r.t, err)
		if info.Total_retrans > 0 || info.Options&(sack|windowScale) != sack|windowScale || info.Snd_mss < 1400 {
			r.t.Fatalf("a connection to %s had %d retransmissions, the options %#x and an MSS of %d", c.backend, info.Total_retrans, info.Options, info.Snd_mss)
		}
	}
	for _, name := range dead {
		if all.spread()[name] > 0 {
			r.t.Errorf("the connections went to %v", all.spread())
		}
	}
}

func TestASYNThatABackendLeavesUnansweredGoesToAnother(t *testing.T) {
	t.Parallel()
	inModes(t, natModes[1:3], func(t *testing.T, m mode) {
		r, backends := serving(t, m)
		_ = r.lbd.Stop(os.Kill)
		r.shell(backends[0].host, "ip address flush dev eth0")

		retransmitted := 0
		for _, c := range r.open(60) {
			info, err := c.tcpInfo()
			check(t, err)
			retransmitted += int(info.Total_retrans)
		}
		// Only the first SYN after each spell of passing it over finds the silent backend.
		if retransmitted == 0 || retransmitted > 5 {
			t.Errorf("%d SYNs were sent again", retransmitted)
		}
	})
}
