package maps

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab/labtest"
)

// pinLayout1 pins the maps of testdata/layout-1-pins.txt, and returns their directory.
func pinLayout1(t *testing.T) string {
	t.Helper()
	dir := labtest.BPFFS(t)
	maps := filepath.Join(dir, "lbd-v1", "maps")
	must(t, os.MkdirAll(maps, 0o700))
	must(t, os.Mkdir(filepath.Join(dir, "lbd-v1", "links"), 0o700))
	text, err := os.ReadFile("testdata/layout-1-pins.txt")
	must(t, err)
	current, err := loadBpf()
	must(t, err)

	for _, section := range strings.Split(string(text), "\nmap ")[1:] {
		lines := strings.Split(strings.TrimSpace(section), "\n")
		spec := &ebpf.MapSpec{}
		_, err := fmt.Sscan(lines[0], &spec.Name, &spec.Type, &spec.MaxEntries, &spec.KeySize, &spec.ValueSize, &spec.Flags)
		must(t, err)
		if spec.Type == ebpf.ArrayOfMaps || spec.Name == bpfMapSweeper { // these need their types
			same := current.Maps[spec.Name]
			spec.InnerMap, spec.Key, spec.Value = same.InnerMap, same.Key, same.Value
		}
		m, err := ebpf.NewMap(spec)
		must(t, err)
		fillMap(t, m, lines[1:])
		must(t, m.Pin(filepath.Join(maps, spec.Name)))
		must(t, m.Close())
	}
	return dir
}

func fillMap(t *testing.T, m *ebpf.Map, lines []string) {
	t.Helper()
	values := map[string][]byte{}
	for _, line := range lines {
		var key string
		var offset int
		var bytes []byte
		_, err := fmt.Sscanf(line, "value %x %d %x", &key, &offset, &bytes)
		must(t, err)
		if values[key] == nil {
			values[key] = make([]byte, m.ValueSize())
		}
		copy(values[key][offset:], bytes)
	}
	for key, value := range values {
		if m.Type() == ebpf.PerCPUArray {
			must(t, m.Put([]byte(key), [][]byte{value}))
		} else {
			must(t, m.Put([]byte(key), value))
		}
	}
}

// layout1Rigs returns a rig for each frontend of that file. Each has one flow, of client 0.
// The second is half-closed.
func layout1Rigs(t *testing.T, m *Maps) []*rig {
	rigs := []*rig{
		{family: ipv4, path: PathNAT}, {family: ipv6, path: PathNAT}, {family: ipv4, path: PathNAT, udp: true},
		{family: ipv4, path: PathDSR}, {family: ipv6, path: PathIPIP},
	}
	for i, r := range rigs {
		r.T, r.Maps, r.hook, r.vip = t, m, hookXDP, netip.AddrPortFrom(r.vip.Addr(), 400+uint16(i))
	}
	return rigs
}

func wantLayout1Whole(t *testing.T, m *Maps) {
	t.Helper()
	for i, r := range layout1Rigs(t, m) {
		up := r.opening(0).with(ack, clientNext+1, backendNext)
		r.wantSent(arriving(up.bytes()), r.toBackend(r.onward(up).bytes()))
		if down := up.between(r.backend, r.nat); r.path == PathNAT {
			r.wantSent(arriving(down.bytes()), toClient(down.between(r.vip, r.client).bytes()))
		}
		want := Target{Backend: r.backend, Weight: 1, Note: fmt.Sprint("note ", i)}
		if got := m.Targets()[r.listener()]; len(got) != 1 || got[0] != want || r.traffic(0).Opened != 1 {
			t.Errorf("got %+v with %+v, want %+v", got, r.traffic(0), want)
		}
	}
	counters, err := m.Counters()
	must(t, err)
	addresses, err := m.Addresses()
	must(t, err)
	if counters.Flows != 5 || counters.Drops["no_flow"] != 1 || addresses[ipv4.vip.Addr()] != 7 {
		t.Errorf("got %d flows, the drops %v and the addresses %v", counters.Flows, counters.Drops, addresses)
	}
}

func TestLayout1OpensWhole(t *testing.T) {
	for _, maxFlows := range []int{64, 1024} {
		dir := pinLayout1(t)
		must(t, Check(dir, maxFlows))
		pins := func() []string {
			found, err := filepath.Glob(filepath.Join(dir, "lbd-*", "*", "*"))
			must(t, err)
			return found
		}
		before := pins()

		// Until Migrate, the release can take its maps back.
		m := reopen(t, dir, maxFlows)
		wantLayout1Whole(t, m)
		must(t, m.Close())
		if after := pins(); fmt.Sprint(after) != fmt.Sprint(before) {
			t.Fatalf("the pins went from %v to %v", before, after)
		}

		m = reopen(t, dir, maxFlows)
		if maxFlows != 64 {
			setClock(t, m)
		}
		(&rig{T: t, Maps: m}).migrate()
		must(t, m.Close())
		m = reopen(t, dir, maxFlows)
		wantLayout1Whole(t, m)
		if m.NeedsMigration() || exists(filepath.Join(dir, "lbd-v1")) || m.Slots() != 2*maxFlows {
			t.Errorf("the table has %d slots, and the pins are %v", m.Slots(), pins())
		}
		must(t, m.Close())
		must(t, Remove(dir, func(netip.Addr, int) error { return nil }))
	}
}

// setClock moves the file's clock, and its flows with it, to the present. Call it before the timer starts.
func setClock(t *testing.T, m *Maps) {
	t.Helper()
	then, err := m.now()
	must(t, err)
	var monotonic unix.Timespec
	must(t, unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic))
	now := uint32(time.Duration(monotonic.Nano()) / tick)
	must(t, m.objects.Clock.Put(singleKey, bpfClock{Now: now}))
	(&rig{T: t, Maps: m}).age(time.Duration(then-now) * tick)
}

func TestALongSilentHalfCloseOfLayout1IsKeptUntilItCanBeAsked(t *testing.T) {
	dir := pinLayout1(t)
	m := reopen(t, dir, 64)
	setClock(t, m)
	must(t, m.Reread())
	r := &rig{T: t, Maps: m}
	r.age(10 * halfCloseTimeout)
	must(t, m.startClock())
	r.sweep()
	r.wantSilent(SilentHalfClosed, 1)
}

func TestRemoveClearsLayout1(t *testing.T) {
	dir := pinLayout1(t)
	var released netip.Addr
	must(t, Remove(dir, func(addr netip.Addr, _ int) error {
		released = addr
		return nil
	}))
	if Pinned(dir) || released != ipv4.vip.Addr() {
		t.Errorf("pinned: %v; released %v", Pinned(dir), released)
	}
}
