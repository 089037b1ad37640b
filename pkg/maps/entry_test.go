package maps

import (
	"errors"
	"net/netip"
	"testing"
)

func (r *rig) entries() map[netip.AddrPort]Entry {
	r.Helper()
	all := map[netip.AddrPort]Entry{}
	for entry, err := range r.Entries() {
		must(r.T, err)
		if _, again := all[entry.Client]; again {
			r.Fatalf("%v is listed twice", entry.Client)
		}
		all[entry.Client] = entry
	}
	return all
}

func TestEntriesAreTheFlowsThatCount(t *testing.T) {
	const open = 2000
	r := flowRig(t, PathDSR, 1<<15, 0) // several pieces
	for i := range open {
		r.connect(i)
	}
	finishing, halfOpen := r.connect(open), r.begin(r.opening(open+1))
	r.close(finishing)

	all := r.entries()
	if _, listed := all[finishing.up.src]; listed || len(all) != open+1 {
		t.Errorf("%d entries, want %d and not the finishing flow", len(all), open+1)
	}
	for client, entry := range all {
		if entry.Target != r.key(0) || entry.HalfOpen != (client == halfOpen.up.src) {
			t.Fatalf("the entry of %v is %+v", client, entry)
		}
	}
}

func TestAnEntryIDSparesTheSlotsNextFlow(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	first := r.connect(0)
	old := r.entries()[first.up.src].ID
	r.close(first)
	second := r.connect(0)
	current := r.entries()[second.up.src].ID
	if current.slot != old.slot {
		t.Fatalf("the flow has moved from slot %d to %d, so this proves nothing", old.slot, current.slot)
	}

	if flows, err := r.AbortEntries([]EntryID{old}); err != nil || len(flows) > 0 {
		t.Errorf("the old id aborted %+v (%v)", flows, err)
	}
	r.wantFlows(1)
	if flows, err := r.AbortEntries([]EntryID{current, current}); err != nil || len(flows) != 1 {
		t.Errorf("the current id aborted %+v (%v), want one flow", flows, err)
	}
	r.wantFlows(0)
}

// Close unmaps the table, and would wait for ever if Entries held the lock.
func TestClosingEndsAListOfEntries(t *testing.T) {
	r := flowRig(t, PathDSR, 1<<15, 0)
	for i := range 100 {
		r.connect(i)
	}
	var last error
	for _, last = range r.Entries() {
		must(t, r.Close())
	}
	if !errors.Is(last, errClosed) {
		t.Errorf("the list ended with %v", last)
	}
}
