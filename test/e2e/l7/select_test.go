package l7

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// tiers holds open connections by the tier that carries them.
type tiers map[rig.Tier][]*rig.WebConn

// connectMany makes n connections from an address, of both protocols.
func connectMany(r *rig.Rig, from string, n int) tiers {
	r.T.Helper()
	got := tiers{}
	for i := range n {
		conn := r.Connect(rig.WebOptions{From: from, HTTP1: i%2 == 0})
		tier := conn.MustPost(r.T).Tier
		got[tier] = append(got[tier], conn)
	}
	return got
}

func (ts tiers) expectAtL7(t *testing.T, least, most int) tiers {
	t.Helper()
	t.Logf("%d connections went to L7 and %d to L4", len(ts[rig.TierL7]), len(ts[rig.TierL4]))
	if n := len(ts[rig.TierL7]); n < least || n > most {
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
			if got := conn.MustPost(t).Tier; got != tier {
				t.Fatalf("a connection moved from %s to %s", tier, got)
			}
		}
	}
}

func TestBothTiersShareAnAddressAndTheChoiceSticks(t *testing.T) {
	rig.Parallel(t)
	const chosenIP = "10.0.0.200"
	rig.InModes(t, rig.L7Modes, func(t *testing.T, m rig.Mode) {
		r, _ := rig.Serving(t, m, rig.WithL7("select: {sources: [10.0.0.192/26]}"))
		r.Client.AddAddress("eth0", chosenIP+"/24")
		held := tiers{}
		held.add(connectMany(r, chosenIP, 20).expectAtL7(t, 20, 20))
		held.add(connectMany(r, rig.ClientIP, 20).expectAtL7(t, 0, 0))

		reselect := func(selection string) {
			t.Helper()
			t.Log("select:", selection)
			r.Config.L7 = []string{"select: " + selection}
			r.Reload()
			held.expectUnmoved(t)
		}
		reselect("{sources: [" + rig.ClientIP + "/32]}")
		held.add(connectMany(r, chosenIP, 20).expectAtL7(t, 0, 0))
		held.add(connectMany(r, rig.ClientIP, 20).expectAtL7(t, 20, 20))

		// Each range is five standard deviations either way.
		reselect("{percent: 25}")
		held.add(connectMany(r, rig.ClientIP, 300).expectAtL7(t, 37, 113))
		reselect("{percent: 50, sources: [10.0.0.192/26]}")
		held.add(connectMany(r, chosenIP, 100).expectAtL7(t, 25, 75))
		held.add(connectMany(r, rig.ClientIP, 20).expectAtL7(t, 0, 0))
		reselect("{percent: 0}")
		held.add(connectMany(r, chosenIP, 20).expectAtL7(t, 0, 0))

		eventually.Succeeds(t, rig.Patience, func() error {
			if got := r.Metrics().Sum("lbd_backend_connections", `tier="l4"`); got != float64(len(held[rig.TierL4])) {
				return fmt.Errorf("lbd counts %v connections at L4, want %d", got, len(held[rig.TierL4]))
			}
			return nil
		})

		if m.Hook != l4.HookUserspace {
			// Only what the kernel forwards can outlive lbd.
			_ = r.LBD.Stop(syscall.SIGKILL)
			tiers{rig.TierL4: held[rig.TierL4]}.expectUnmoved(t)
			for _, conn := range held[rig.TierL7] {
				eventually.Succeeds(t, rig.Patience, conn.HasEnded)
			}
		}
	})
}

func TestTheNodesOwnClientsAreSelectedToo(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7("select: {sources: ["+rig.NodeIP+"/32]}"))
	r.Client = r.Node
	connectMany(r, rig.NodeIP, 10).expectAtL7(t, 10, 10)
	connectMany(r, rig.VIP, 10).expectAtL7(t, 0, 0)
}

func TestSelectionResumesAfterSIGKILL(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7("select: {percent: 50}"))
	before := connectMany(r, rig.ClientIP, 100).expectAtL7(t, 25, 75)
	_ = r.LBD.Stop(syscall.SIGKILL)
	r.StartLBD()
	tiers{rig.TierL4: before[rig.TierL4]}.expectUnmoved(t)
	connectMany(r, rig.ClientIP, 100).expectAtL7(t, 25, 75)
}

func TestAReloadTurnsL7OnAndOffUnderOpenStreams(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.L7Modes, func(t *testing.T, m rig.Mode) {
		r, _ := rig.Serving(t, m, rig.WithL7())
		var open rig.Streams
		for _, step := range []struct {
			l7   []string
			want rig.Tier
		}{{nil, rig.TierL4}, {[]string{"balance: request"}, rig.TierL7}, {nil, rig.TierL4}} {
			r.Config.L7 = step.l7
			r.Reload()
			s := r.Connect(rig.WebOptions{}).OpenStream(t)
			if s.Tier != step.want {
				t.Errorf("with l7 %v, a new connection went to %s", step.l7, s.Tier)
			}
			open = append(open, s)
		}
		open.Finish(t)
	})
}
