package maps

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"

	"github.com/lbd/lbd/internal/limit"
)

func TestLimitsFitTheMaps(t *testing.T) {
	got := []int{limit.Targets + 1, limit.Backends, limit.Sources, limit.Interfaces, limit.NoteBytes, 4 * limit.Frontends, limit.DivertSources, limit.AllowedPrefixes}
	want := []int{
		int(bpfLimitMAX_TARGETS), int(bpfLimitMAX_MEMBERS), int(bpfLimitMAX_SOURCES), int(bpfLimitMAX_LINKS),
		len(bpfNote{}.Text), int(bpfLimitMAX_FRONTENDS), int(bpfLimitMAX_DIVERT_SOURCES), int(bpfLimitMAX_ALLOWED_PREFIXES),
	}
	if !slices.Equal(got, want) || slices.Contains(dropNames[:], "") {
		t.Errorf("got limits %v, want %v; drop reasons are %q", got, want, dropNames)
	}
}

// Maps that a release pinned must open in every later one. If this fails, either
// undo the change, or raise currentLayout, migrate, and add a file for the new layout.
func TestTheLayoutIsTheOneThatWasReleased(t *testing.T) {
	spec, err := loadBpf()
	must(t, err)

	var got bytes.Buffer
	describeMaps(&got, spec)
	for _, name := range []string{"limit", "ticks", "flow_path", "flow_state", "prefix_kind", "carrier", "drop"} {
		var enum *btf.Enum
		must(t, spec.Types.TypeByName(name, &enum))
		fmt.Fprintf(&got, "enum %s:\n", name)
		for _, value := range enum.Values {
			fmt.Fprintf(&got, "\t%d %s\n", value.Value, value.Name)
		}
	}
	fmt.Fprintf(&got, "geometry: %+v\nhome: %d\n", newGeometry(1000000), Listener{Address: ipv6.vip}.home())
	for _, family := range []family{ipv4, ipv6} {
		describeHashes(&got, newRig(t, openMaps(t, 4096), hookXDP, family, PathNAT, false))
	}

	path := fmt.Sprintf("testdata/layout-%d.txt", currentLayout)
	want, _ := os.ReadFile(path)
	if diff := cmp.Diff(string(want), got.String()); diff != "" {
		t.Errorf("%s differs:\n%s\nThe layout is now:\n%s", path, diff, &got)
	}
}

func describeMaps(w io.Writer, spec *ebpf.CollectionSpec) {
	for _, name := range slices.Sorted(maps.Keys(spec.Maps)) {
		if !isPinned(name) {
			continue
		}
		m := spec.Maps[name]
		fmt.Fprintf(w, "%s: %v of %d, %d to %d bytes, flags %d\n", name, m.Type, m.MaxEntries, m.KeySize, m.ValueSize, m.Flags)
		if record, ok := m.Value.(*btf.Struct); ok {
			describeFields(w, 0, record.Members)
		}
	}
}

func describeFields(w io.Writer, base uint32, fields []btf.Member) {
	for _, field := range fields {
		if union, ok := field.Type.(*btf.Union); ok && field.Name == "" {
			describeFields(w, base+field.Offset.Bytes(), union.Members)
		} else {
			fmt.Fprintf(w, "\t%d %s\n", base+field.Offset.Bytes(), field.Name)
		}
	}
}

// describeHashes opens a flow, and says where it went. A later program must look for it there.
func describeHashes(w io.Writer, r *rig) {
	r.weigh(slices.Repeat([]uint32{1}, 100)...)
	fmt.Fprintf(w, "a flow over %s:\n\tbackend %d\n", r.name, r.connect(0).backend)
	for slot := range r.slots() {
		fmt.Fprintf(w, "\tslot %d, tag %d\n", slot, r.mmapped.tags[slot/bucketSlots].Bytes[slot%bucketSlots])
	}
	lines := make([]bpfCellLine, r.objects.CellLines.MaxEntries())
	_, err := r.objects.CellLines.BatchLookup(new(ebpf.MapBatchCursor), make([]uint32, len(lines)), lines, nil)
	must(r.T, ignoreMissing(err))
	for i, line := range lines {
		if line != (bpfCellLine{}) {
			fmt.Fprintf(w, "\tcell line %d: %v\n", i, line.Cells)
		}
	}
}
