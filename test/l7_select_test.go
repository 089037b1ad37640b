package test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// tiers holds open connections by the tier that carries them.
type tiers map[tier][]*webConn

// connectMany makes n connections from an address, of both protocols.
func (r *rig) connectMany(from string, n int) tiers {
	r.t.Helper()
	got := tiers{}
	for i := range n {
		conn := r.connect(caller{from: from, http1: i%2 == 0})
		tier := conn.mustPost(r.t).tier
		got[tier] = append(got[tier], conn)
	}
	return got
}

func (ts tiers) expectAtL7(t *testing.T, least, most int) tiers {
	t.Helper()
	t.Logf("%d connections went to L7 and %d to L4", len(ts[tierL7]), len(ts[tierL4]))
	if n := len(ts[tierL7]); n < least || n > most {
		t.Errorf("want from %d to %d at L7", least, most)
	}
	return ts
}

func (ts tiers) add(more tiers) {
	for tier, conns := range more {
		ts[tier] = append(ts[tier], conns...)
	}
}

func (ts tiers) expectUnmoved(t *testing.T) {
	t.Helper()
	for tier, conns := range ts {
		for _, conn := range conns {
			if got := conn.mustPost(t).tier; got != tier {
				t.Fatalf("a connection moved from %s to %s", tier, got)
			}
		}
	}
}

func TestBothTiersShareAnAddressAndTheChoiceSticks(t *testing.T) {
	t.Parallel()
	const chosenIP = "10.0.0.200"
	inModes(t, l7Modes, func(t *testing.T, m mode) {
		r, _ := serving(t, m, withL7("select: {sources: [10.0.0.192/26]}"))
		r.client.AddAddress("eth0", chosenIP+"/24")
		held := tiers{}
		held.add(r.connectMany(chosenIP, 20).expectAtL7(t, 20, 20))
		held.add(r.connectMany(clientIP, 20).expectAtL7(t, 0, 0))

		reselect := func(selection string) {
			t.Helper()
			t.Log("select:", selection)
			r.config.l7 = []string{"select: " + selection}
			r.reload()
			held.expectUnmoved(t)
		}
		reselect("{sources: [" + clientIP + "/32]}")
		held.add(r.connectMany(chosenIP, 20).expectAtL7(t, 0, 0))
		held.add(r.connectMany(clientIP, 20).expectAtL7(t, 20, 20))

		// Each range is five standard deviations either way.
		reselect("{percent: 25}")
		held.add(r.connectMany(clientIP, 300).expectAtL7(t, 37, 113))
		reselect("{percent: 50, sources: [10.0.0.192/26]}")
		held.add(r.connectMany(chosenIP, 100).expectAtL7(t, 25, 75))
		held.add(r.connectMany(clientIP, 20).expectAtL7(t, 0, 0))
		reselect("{percent: 0}")
		held.add(r.connectMany(chosenIP, 20).expectAtL7(t, 0, 0))

		eventually.Succeeds(t, patience, func() error {
			if got := r.metrics().sum("lbd_backend_connections", `tier="l4"`); got != float64(len(held[tierL4])) {
				return fmt.Errorf("lbd counts %v connections at L4, want %d", got, len(held[tierL4]))
			}
			return nil
		})

		if m.hook != l4.HookUserspace {
			// Only what the kernel forwards can outlive lbd.
			_ = r.lbd.Stop(syscall.SIGKILL)
			tiers{tierL4: held[tierL4]}.expectUnmoved(t)
			for _, conn := range held[tierL7] {
				eventually.Succeeds(t, patience, conn.hasEnded)
			}
		}
	})
}

func TestTheNodesOwnClientsAreSelectedToo(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7("select: {sources: ["+nodeIP+"/32]}"))
	r.client = r.node
	r.connectMany(nodeIP, 10).expectAtL7(t, 10, 10)
	r.connectMany(vip, 10).expectAtL7(t, 0, 0)
}

func TestSelectionResumesAfterSIGKILL(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7("select: {percent: 50}"))
	before := r.connectMany(clientIP, 100).expectAtL7(t, 25, 75)
	_ = r.lbd.Stop(syscall.SIGKILL)
	r.startLBD()
	tiers{tierL4: before[tierL4]}.expectUnmoved(t)
	r.connectMany(clientIP, 100).expectAtL7(t, 25, 75)
}

func (c *webConn) hasEnded() error {
	if c.Err() == nil {
		return fmt.Errorf("the connection from %s is still open", c.wire.LocalAddr())
	}
	return nil
}

func TestAReloadTurnsL7OnAndOffUnderOpenStreams(t *testing.T) {
	t.Parallel()
	inModes(t, l7Modes, func(t *testing.T, m mode) {
		r, _ := serving(t, m, withL7())
		var open streams
		for _, step := range []struct {
			l7   []string
			want tier
		}{{nil, tierL4}, {[]string{"balance: request"}, tierL7}, {nil, tierL4}} {
			r.config.l7 = step.l7
			r.reload()
			s := r.connect(caller{}).openStream(t)
			if s.tier != step.want {
				t.Errorf("with l7 %v, a new connection went to %s", step.l7, s.tier)
			}
			open = append(open, s)
		}
		open.finish(t)
	})
}
