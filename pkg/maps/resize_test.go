package maps

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// restart is a new process on the same pins, up to its first Apply.
func (r *rig) restart(maxFlows int) {
	r.Helper()
	dir := r.dir.path
	must(r.T, r.Close())
	r.Maps = reopen(r.T, dir, maxFlows)
	must(r.T, r.Start())
	r.apply()
}

func (r *rig) migrate() {
	r.Helper()
	if lost, err := r.Migrate(); lost != 0 || err != nil || r.NeedsMigration() {
		r.Fatalf("the migration lost %d flows (%v)", lost, err)
	}
}

// wantOnItsFlow expects a NAT connection's packets to keep their ends.
func (r *rig) wantOnItsFlow(c connection) {
	r.Helper()
	if src, dst := ends(r.forward(c.up)); src != c.down.dst || dst != c.down.src {
		r.Fatalf("%v now goes from %v to %v, not from %v to %v", c.up.src, src, dst, c.down.dst, c.down.src)
	}
	if _, dst := ends(r.forward(c.down)); dst != c.up.src {
		r.Fatalf("a reply for %v went to %v", c.up.src, dst)
	}
}

func TestAResizeKeepsEveryFlowAsItIs(t *testing.T) {
	peer, r := twins(t, PathNAT, 1024, 3000)
	peer.config.NATPorts = []uint16{60000}
	peer.apply()
	open := []connection{peer.connect(1000)}
	_, err := r.Store(peer.ID(), peer.changes())
	must(t, err)
	r.weigh(1, 1, 1)
	for i := range 200 {
		open = append(open, r.connect(i))
	}
	r.forward(open[1].up.with(fin|ack, clientNext, backendNext))
	r.age(90 * time.Second) // less than a half-closed flow lasts

	id := r.ID()
	for _, maxFlows := range []int{100_000, 256} {
		before, traffic := r.round(true), r.counters().Traffic
		r.restart(maxFlows)
		r.migrate()
		same := []cmp.Option{
			cmpopts.SortSlices(func(a, b Record) bool { return a.Client.Compare(b.Client) < 0 }), cmpopts.EquateComparable(Flow{}),
			cmp.Comparer(func(a, b time.Duration) bool { return (a - b).Abs() < time.Minute }),
		}
		if diff := cmp.Diff(before, r.round(true), same...) + cmp.Diff(traffic, r.counters().Traffic); diff != "" || r.Slots() != 2*maxFlows || r.ID() != id {
			t.Fatalf("at %d flows the table has %d slots and the id %d, not %d; and:\n%s", maxFlows, r.Slots(), r.ID(), id, diff)
		}
	}

	r.restart(256)
	for _, c := range open {
		r.wantOnItsFlow(c)
	}
	for i := range 256 - len(open) {
		r.connect(200 + i)
	}
	r.wantRefused(r.opening(999), "table_full")
}

func TestASizeTooSmallForTheOpenFlowsIsRefused(t *testing.T) {
	r := flowRig(t, PathDSR, 256, 0)
	for i := range 100 {
		r.connect(i)
	}
	dir := r.dir.path
	must(t, Check(dir, 100))
	wantError(t, Check(dir, 99), "maxFlows is 99", "100 flows")
	must(t, r.Close())
	_, err := Open(Options{PinDir: dir, MaxFlows: 99})
	wantError(t, err, "maxFlows is 99", "100 flows", "raise node.maxFlows")

	r.Maps = reopen(t, dir, 256)
	r.wantFlows(100)
}

// onProgram returns a rig whose packets keep going to the programs that r has now, as an
// interface's do until the next ones are attached.
func (r *rig) onProgram() *rig {
	r.Helper()
	xdp, err := r.objects.LbdXdp.Clone()
	must(r.T, err)
	r.Cleanup(func() { xdp.Close() })
	old := *r
	old.Maps = &Maps{table: &table{objects: bpfObjects{bpfPrograms: bpfPrograms{LbdXdp: xdp}}}}
	return &old
}

func TestFlowsGoOnAndOpenInTheMiddleOfAResize(t *testing.T) {
	r := flowRig(t, PathNAT, 256, 8)
	var all []connection
	for i := range 4 {
		all = append(all, r.connect(i))
	}
	// The ports come round again, to those that the old table has.
	must(t, r.objects.Lanes.Put(laneInUse(t, r.objects.Lanes), bpfLane{}))
	r.restart(1024)

	must(t, r.pinNext())
	must(t, r.forwardToNext())
	all = append(all, r.connect(4), r.connect(5))
	for _, c := range all {
		r.wantOnItsFlow(c)
	}
	handshake := r.begin(r.opening(6))
	_, err := r.moveFlows()
	must(t, err)
	r.forward(handshake.down.with(syn|ack, backendNext-1, clientNext))
	r.forward(handshake.up) // now, since an emulated machine takes longer to load than a handshake may last

	// The process dies here. Its programs go on, and the next one finishes the work.
	attached := r.onProgram()
	dir := r.dir.path
	must(t, r.Close())
	all = append(all, handshake, attached.connect(7))
	r.Maps = reopen(t, dir, 1024)
	for _, c := range all {
		r.wantOnItsFlow(c)
	}
	r.wantFlows(8)
	if entries, _ := os.ReadDir(r.dir.state()); r.NeedsMigration() || r.Slots() != 2048 || len(entries) != 2 {
		t.Errorf("the table has %d slots, and its directory %v", r.Slots(), entries)
	}
}

func laneInUse(t *testing.T, lanes *ebpf.Map) uint32 {
	t.Helper()
	all := make([]bpfLane, lanes.MaxEntries())
	_, err := lanes.BatchLookup(new(ebpf.MapBatchCursor), make([]uint32, len(all)), all, nil)
	must(t, ignoreMissing(err))
	return uint32(slices.IndexFunc(all, func(l bpfLane) bool { return l.Head != 0 }))
}

func TestNoPacketMissesItsFlowWhileTheFlowsMove(t *testing.T) {
	const flows = 5000
	r := flowRig(t, PathNAT, 2*flows, 30000)
	var frames [][]byte
	for i := range flows {
		c := r.connect(i)
		frames = append(frames, arriving(c.up.bytes()), arriving(c.down.bytes()))
	}
	r.restart(4 * flows)
	must(t, r.pinNext())
	must(t, r.forwardToNext())

	var moved atomic.Bool
	var sending sync.WaitGroup
	sending.Go(func() {
		for i := 0; !moved.Load(); i++ {
			if verdict, out, err := r.tryRun(frames[i*7919%len(frames)]); err != nil || !isForwarded(verdict, out) {
				t.Errorf("a packet was %s, to % x (%v)", verdict, out[:6], err)
				return
			}
		}
	})
	lost, err := r.moveFlows()
	moved.Store(true)
	sending.Wait()
	if lost != 0 || err != nil {
		t.Fatalf("lost %d flows (%v)", lost, err)
	}
	r.migrate()
	r.wantFlows(flows)
}

func TestAMoveKeepsAFlowThatHasReplacedTheMovedOne(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	r.close(r.connect(0))
	r.restart(128)
	must(t, errors.Join(r.pinNext(), r.forwardToNext()))

	batch := r.mmapped.inbox[:0]
	for slot, flow := range r.slots() {
		batch = append(batch, bpfCopy{Flow: *flow, Slot: slot})
	}
	successor := r.connect(0)
	must(t, r.moveBatch(batch, &moveProgress{changed: map[EntryID]bool{}}))
	r.migrate()
	r.wantOnItsFlow(successor)
}

func TestAResizeSwapsTheNewProgramsIn(t *testing.T) {
	r, index := flowRig(t, PathDSR, 64, 0), newDevice(t)
	r.restart(128)
	must(t, r.Attach(index, true))
	r.migrate()
	info, err := r.objects.LbdXdp.Info()
	must(t, err)
	if id, _ := info.ID(); xdpProgram(t, index) != uint32(id) {
		t.Errorf("the interface has program %d, not %d", xdpProgram(t, index), id)
	}
}
