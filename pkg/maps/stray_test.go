package maps

import (
	"slices"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

const copyWait = time.Duration(bpfTicksCOPY_WAIT) * tick

func (r *rig) takeStrays() []Stray {
	r.Helper()
	strays, err := r.TakeStrays()
	must(r.T, err)
	return strays
}

func TestAPacketWithNoFlowWaitsForACopyAndIsThenReset(t *testing.T) {
	a, b := twins(t, PathNAT, 64, 100)
	must(t, b.SetCopying(CopyingChanges))
	copied, unknown := a.connect(0).up, b.opening(1).with(ack, 7, 8)

	start := time.Now()
	b.wantDropped(arriving(copied.bytes()), "no_flow")
	b.wantDropped(arriving(unknown.bytes()), "no_flow")
	_, err := b.Store(a.ID(), a.changes())
	must(t, err)

	// While lbd is stopped, a repeated packet gets the reset.
	eventually.True(t, patience, "the packet was reset", func() bool {
		verdict, _ := b.run(arriving(unknown.bytes()))
		return verdict == sent
	})
	if waited := time.Since(start); waited < copyWait*8/10 {
		t.Errorf("it waited for %v", waited)
	}
	if got, want := b.takeStrays(), []Stray{{unknown.src, unknown.dst, 8}}; !slices.Equal(got, want) {
		t.Errorf("got the strays %v, want %v", got, want)
	}
	if got := b.takeStrays(); len(got) > 0 {
		t.Errorf("got %v again", got)
	}
	b.forward(copied)
}

func TestAPacketWithNoFlowWaitsForAPeersFirstRound(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	stray := r.opening(0).with(ack, 7, 8)
	for start := time.Now(); time.Since(start) < copyWait*3/2; time.Sleep(10 * tick) {
		must(t, r.SetCopying(CopyingAll))
		r.wantDropped(arriving(stray.bytes()), "no_flow")
		if got := r.takeStrays(); len(got) > 0 {
			t.Fatalf("got %v during the round", got)
		}
	}
	must(t, r.SetCopying(CopyingChanges))
	eventually.True(t, patience, "the wait was over", func() bool { return len(r.takeStrays()) == 1 })
}

func TestASelectedPacketWaitsOnlyForAFirstRoundAndOnlyWithPassthrough(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	stray := r.opening(0).with(ack, 7, 8)
	r.divert(&Divert{Percent: 100})
	must(t, r.SetCopying(CopyingAll))
	r.wantRefused(stray, "no_flow")

	r.divert(&Divert{Percent: 100, Passthrough: true})
	must(t, r.SetCopying(CopyingAll))
	r.wantDropped(arriving(stray.bytes()), "no_flow")
	must(t, r.SetCopying(CopyingChanges))
	r.wantRefused(stray, "no_flow")
}
