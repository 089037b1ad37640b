package maps

import (
	"bytes"
	"math/bits"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab/labtest"
)

// openOther opens a table with a secret of its own, as another node's has.
func openOther(t *testing.T, maxFlows int) *Maps {
	t.Helper()
	usual := newSecret
	newSecret = func() uint64 { return ^usual() }
	defer func() { newSecret = usual }()
	return openMaps(t, maxFlows)
}

// twin returns a rig with r's config on other maps, where the targets have other ids.
func (r *rig) twin(m *Maps) *rig {
	r.Helper()
	twin := *r
	twin.Maps = m
	twin.config.Frontends = slices.Clone(r.config.Frontends)
	decoy := Frontend{Listener: Listener{Address: netip.MustParseAddrPort("192.0.2.1:1")}, IdleTimeout: time.Hour, Targets: []Target{{Backend: r.backend}}}
	must(r.T, m.Apply(Config{Frontends: append([]Frontend{decoy}, r.config.Frontends...)}))
	twin.apply()
	return &twin
}

func twins(t *testing.T, path Path, maxFlows, natPorts int) (a, b *rig) {
	t.Helper()
	a = flowRig(t, path, maxFlows, natPorts)
	return a, a.twin(openOther(t, maxFlows))
}

// changes returns what the node would tell its peers now.
func (r *rig) changes() []Record {
	r.Helper()
	changed := make([]uint64, r.Slots()/64)
	r.TakeChanges(changed)
	var slots []uint32
	for i, word := range changed {
		for ; word != 0; word &= word - 1 {
			slots = append(slots, uint32(64*i+bits.TrailingZeros64(word)))
		}
	}
	records, err := r.Read(nil, slots)
	must(r.T, err)
	return records
}

func (r *rig) round(all bool) []Record {
	r.Helper()
	records, err := r.Scan(nil, 0, r.Slots(), all)
	must(r.T, err)
	return records
}

func (r *rig) store(from *rig, records []Record) {
	r.Helper()
	left, err := r.Store(from.ID(), records)
	if err != nil || len(left.UnknownTarget)+left.TableFull+left.PortTaken > 0 {
		r.Fatalf("Store left %+v (%v)", left, err)
	}
}

func (r *rig) copies() int { return r.counters().Traffic[r.key(0)].Copies }

func (r *rig) wantCopies(flows, copies int) {
	r.Helper()
	if gotFlows, gotCopies := r.OpenFlows(r.key(0)), r.copies(); gotFlows != flows || gotCopies != copies {
		r.Fatalf("%d flows of which %d are copies, want %d and %d", gotFlows, gotCopies, flows, copies)
	}
}

func aged(records []Record, idle time.Duration) []Record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Idle = idle
	}
	return records
}

func TestACopyForwardsAsItsOriginal(t *testing.T) {
	other := openOther(t, 4096)
	eachSetting(t, func(a *rig) {
		b := a.twin(other)
		b.weigh(0) // so that only the copy can lead to the backend
		c := a.connect(0)
		b.store(a, a.changes())
		b.wantCopies(1, 1)
		if told := b.changes(); len(told) > 0 {
			a.Errorf("the copy was passed on: %+v", told)
		}

		packets := []segment{c.up.carrying(9)}
		if a.path == PathNAT {
			packets = append(packets, c.down.carrying(9))
		}
		for _, s := range packets {
			if got, want := b.forward(s), a.forward(s); !bytes.Equal(got, want) {
				a.Errorf("the copy sent\n% x, want\n% x", got, want)
			}
		}
		b.wantCopies(1, 0)
		if told := b.changes(); len(told) != 1 || told[0].Carrier != b.ID() {
			a.Errorf("the new carrier tells %+v", told)
		}
	})
}

func TestChangesFollowAFlowFromOpenToClosed(t *testing.T) {
	a, b := twins(t, PathNAT, 64, 100)
	a.begin(a.opening(1))
	c := a.connect(0)
	opened := a.changes()
	if len(opened) != 1 || opened[0].Client != c.up.src || len(a.changes()) > 0 {
		t.Fatalf("the changes are %+v, want the open flow alone, once", opened)
	}
	b.store(a, opened)

	// The two FINs pass different nodes.
	a.forward(c.up.with(fin|ack, clientNext, backendNext))
	b.store(a, a.changes())
	b.wantCopies(1, 1)
	b.forward(c.down.with(fin|ack, backendNext, clientNext+1))
	b.wantFlows(0)

	a.close(a.connect(2))
	before := b.slotsInUse()
	b.store(a, a.changes())
	if b.slotsInUse() != before {
		t.Error("a flow that had already closed was copied")
	}
}

func TestACopyCatchesUpWithSequenceNumbers(t *testing.T) {
	const far = 1 << 30
	a, b := twins(t, PathDSR, 64, 0)
	c := a.connect(0)
	b.store(a, a.changes())
	b.forward(c.up.with(ack, far, far+5).carrying(10))
	b.wantExpected(far+10, far+5)
}

func TestTheLaterPacketDecidesWhoCarries(t *testing.T) {
	a, b := twins(t, PathDSR, 64, 0)
	c := a.connect(0)
	open := a.changes()
	b.store(a, open)
	b.forward(c.up)
	taken := b.changes()

	closed := aged(open, time.Minute)
	closed[0].Stage = StageAborted
	b.store(a, closed)
	b.store(a, aged(open, time.Minute))
	b.wantCopies(1, 0)

	// Within the margin, both carry it. Beyond, a gives way.
	a.forward(c.up)
	a.store(b, aged(taken, 500*time.Millisecond))
	a.wantCopies(1, 0)
	eventually.True(t, patience, "a gave way", func() bool {
		a.store(b, aged(taken, 0))
		return a.copies() == 1
	})
	if idle := a.entries()[c.up.src].Idle; idle > time.Minute || len(a.round(false)) > 0 {
		t.Errorf("the copy is idle for %v, and a still claims %+v", idle, a.round(false))
	}
}

func TestANewConnectionReplacesTheCopyOfAnOldOne(t *testing.T) {
	a, b := twins(t, PathNAT, 64, 100)
	old := a.connect(0)
	b.store(a, a.changes())
	a.close(old)
	c := a.connect(0)
	b.store(a, a.changes())

	b.wantCopies(1, 1)
	b.forward(c.down)
	b.wantPassed(arriving(old.down.bytes()))
}

func TestTwoFlowsNeverShareANATPort(t *testing.T) {
	a, b := twins(t, PathNAT, 64, 1)
	theirs, ours := a.connect(0), b.connect(1)
	records := a.changes()
	wantReplyTo := func(c connection) {
		t.Helper()
		b.wantFlows(1)
		if _, dst := ends(b.forward(c.down)); dst != c.up.src {
			t.Errorf("the reply went to %v, want %v", dst, c.up.src)
		}
	}

	b.store(a, aged(records, time.Minute))
	wantReplyTo(ours)
	eventually.True(t, patience, "the later flow got the port", func() bool {
		b.store(a, aged(records, 0))
		return b.copies() == 1
	})
	wantReplyTo(theirs)
}

// Lanes share cells, so this holds only if both nodes place them alike.
func TestEveryNATFlowFitsOnAnotherNode(t *testing.T) {
	const flows = 8000
	a := flowRig(t, PathNAT, 1<<14, 30000)
	a.weigh(slices.Repeat([]uint32{1}, 50)...)
	b := a.twin(openOther(t, 1<<14))
	for i := range flows {
		a.connect(i)
	}
	b.store(a, a.round(false))
	b.wantFlows(flows)
	if about := b.Flows(); about < flows*9/10 || about > flows*11/10 {
		t.Errorf("Flows guesses %d, want about %d", about, flows)
	}
}

func TestSweepDropsOnlyWhatTheCarrierNoLongerNames(t *testing.T) {
	a, b := twins(t, PathDSR, 64, 0)
	kept, _, adopted, orphan := a.connect(0), a.connect(1), a.connect(2), a.connect(3)
	records := a.round(false)
	only := func(c connection) []Record {
		return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.Client != c.up.src })
	}
	third := only(orphan)
	third[0].Carrier = a.ID() + 1
	b.store(a, third)
	b.store(a, aged(records, time.Minute))
	b.forward(adopted.up)

	for _, want := range []int{4, 3, 3} {
		b.store(a, only(kept))
		must(t, b.Sweep(a.ID()))
		b.wantCopies(want, want-1)
	}
	if secondhand := slices.DeleteFunc(b.round(true), func(r Record) bool { return r.Carrier != third[0].Carrier }); len(secondhand) != 1 {
		t.Errorf("a joining node would learn %+v of the third node's flows", secondhand)
	}
}

func TestHearsayChangesNothingThatIsKnown(t *testing.T) {
	a, b := twins(t, PathDSR, 64, 0)
	a.connect(0)
	records := a.changes()
	b.store(a, aged(records, time.Minute))
	records[0].Stage = StageClosed
	_, err := b.Store(a.ID()+1, records)
	must(t, err)
	b.wantCopies(1, 1)

	// Nor does a node take its own flows back.
	records[0].Stage, records[0].Client = StageOpen, a.opening(1).src
	a.store(b, records)
	a.wantCopies(1, 0)
}

func TestOnlyTheCarrierExpiresAFlow(t *testing.T) {
	a := flowRig(t, PathDSR, 64, 0)
	a.frontend().IdleTimeout = time.Second
	a.apply()
	b := a.twin(openOther(t, 64))
	a.connect(0)
	b.store(a, aged(a.changes(), time.Minute))
	b.connect(1)
	eventually.True(t, patience, "b's own flow expired", func() bool { return b.OpenFlows(b.key(0)) < 2 })
	b.wantCopies(1, 1)
}

func TestAbortSparesCopiesAndSilentFlows(t *testing.T) {
	a, b := twins(t, PathDSR, 64, 0)
	copied := a.connect(0)
	b.store(a, aged(a.changes(), time.Minute))
	own := b.connect(1)
	eventually.True(t, patience, "b's own flow was silent", func() bool { return b.entries()[own.up.src].Idle >= time.Second })

	keys := []TargetKey{b.key(0)}
	if aborted, deferred, err := b.Abort(keys, time.Second); err != nil || len(aborted) > 0 || len(deferred) != 2 {
		t.Fatalf("aborted %+v and deferred %+v (%v), want both deferred", aborted, deferred, err)
	}
	if aborted, err := b.AbortEntries([]EntryID{b.entries()[copied.up.src].ID}); err != nil || len(aborted) > 0 {
		t.Fatalf("aborted the copy %+v (%v)", aborted, err)
	}
	aborted, deferred, err := b.Abort(keys, 0)
	if err != nil || len(aborted) != 1 || len(deferred) != 1 || deferred[0].Client != copied.up.src {
		t.Fatalf("with no deferral, aborted %+v and deferred %+v (%v)", aborted, deferred, err)
	}
	must(t, b.Forget([]EntryID{deferred[0].ID}))
	b.wantCopies(0, 0)
}

func TestWhatCannotBeCopiedIsLeftOver(t *testing.T) {
	a := flowRig(t, PathDSR, 1024, 0)
	b := a.twin(openOther(t, 64))
	for i := range 70 {
		a.connect(i)
	}
	records := a.round(false)
	records[0].Target = a.key(1)
	left, err := b.Store(a.ID(), records)
	if err != nil || len(left.UnknownTarget) != 1 || left.TableFull != 5 {
		t.Errorf("Store left %+v (%v), want 1 with an unknown target and 5 without room", left, err)
	}
}

func TestTheCopyOfAFlowToALocalBackendLeadsToTheHost(t *testing.T) {
	a, b := twins(t, PathNAT, 64, 100)
	b.frontend().Targets = []Target{{Backend: b.backend, Path: PathDirect}}
	b.frontend().Table = nil
	b.apply()
	c := a.connect(0)
	b.store(a, a.changes())
	b.wantPassed(arriving(c.up.bytes()))
}

func TestCopiesAndTheTableIDOutliveTheProcess(t *testing.T) {
	a := flowRig(t, PathDSR, 64, 0)
	dir := labtest.BPFFS(t)
	t.Cleanup(func() { must(t, Remove(dir, nil)) })
	usual := newSecret
	newSecret = func() uint64 { return 7 }
	b := a.twin(reopen(t, dir, 64))
	newSecret = usual
	a.connect(0)
	b.store(a, a.changes())
	id := b.ID()
	must(t, b.Close())

	b.Maps = reopen(t, dir, 64)
	if b.ID() != id || id == a.ID() {
		t.Errorf("the id went from %d to %d; the other table's is %d", id, b.ID(), a.ID())
	}
	for _, want := range []int{1, 0} {
		must(t, b.Sweep(a.ID()))
		b.wantCopies(want, want)
	}
}

func TestASelectedConnectionOfAnotherNodeIsReset(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	stray := r.opening(0).with(ack, clientNext, backendNext)
	must(t, r.SetCopying(CopyingChanges))
	r.wantDropped(arriving(stray.bytes()), "no_flow")
	r.divert(&Divert{Percent: 100})
	r.wantSent(arriving(stray.bytes()), toSender(stray.reversed().with(rst, backendNext, 0).bytes()))
}
