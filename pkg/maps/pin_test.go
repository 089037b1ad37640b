package maps

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/internal/limit"
)

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one with %q", err, word)
		}
	}
}

func newDevice(t *testing.T) int {
	t.Helper()
	l := labtest.New(t)
	l.Connect(l.Current("node"), "eth0", l.Host("peer"), "eth0")
	must(t, l.Err())
	device, err := netlink.LinkByName("eth0")
	must(t, err)
	return device.Attrs().Index
}

func xdpProgram(t *testing.T, index int) uint32 {
	t.Helper()
	device, err := netlink.LinkByIndex(index)
	must(t, err)
	return device.Attrs().Xdp.ProgId
}

func TestTheNextProcessTakesFlowsAndNotesOver(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	r.weigh(0, 1)
	c := r.connect(0)
	r.frontend().Targets[1].Note = "ready since noon"
	r.apply()

	dir := r.dir.path
	must(t, r.Close())
	r.Maps = reopen(t, dir, 64)
	got := r.Targets()[r.listener()]
	slices.SortFunc(got, func(a, b Target) int { return a.Backend.Compare(b.Backend) })
	if want := []Target{{Backend: r.key(0).Backend}, {Backend: r.key(1).Backend, Weight: 1, Note: "ready since noon"}}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	// In another order, which must not change what the flow's ids mean.
	r.weigh(1, 0)
	slices.Reverse(r.frontend().Targets)
	r.apply()
	if _, dst := ends(r.forward(c.up)); dst != r.key(1).Backend {
		t.Errorf("the flow went to %v", dst)
	}
	r.forward(c.down)
}

func TestARemovedTargetKeepsItsIDWhileFlowsNameIt(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	r.weigh(0, 1)
	c := r.connect(0)
	r.weigh(1)
	r.frontend().Targets = append(r.frontend().Targets, Target{Backend: r.key(7).Backend})
	r.apply()

	sources, err := r.Collect()
	must(t, err)
	if _, dst := ends(r.forward(c.up)); dst != r.key(1).Backend || !r.NeedsCollect() || !sources[r.nat.Addr()] {
		t.Fatalf("the flow went to %v; retired: %v; sources: %v", dst, r.NeedsCollect(), sources)
	}

	r.close(c)
	r.connect(0) // supersedes it
	_, err = r.Collect()
	must(t, err)
	if r.NeedsCollect() {
		t.Error("the target was not freed")
	}
}

func TestManyFrontendsAreAllFound(t *testing.T) {
	r := flowRig(t, PathDSR, 4096, 0)
	r.weigh(0)
	listen := func(i int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i * 37), byte(i >> 3), byte(i * 11)}), uint16(1+i*i%977))
	}
	r.config.Frontends = nil
	for i := range 300 {
		r.config.Frontends = append(r.config.Frontends, Frontend{Listener: Listener{Address: listen(i), UDP: true}, IdleTimeout: time.Minute})
	}
	r.apply()

	var displaced []int
	for i, f := range r.config.Frontends {
		r.wantRefused(segment{src: r.client, dst: f.Address, udp: true}, "no_backend")
		if r.frontends[f.Listener].id != f.home() {
			displaced = append(displaced, i)
		}
	}
	if len(displaced) == 0 {
		t.Fatal("no two of the addresses share a home, so the search went untested")
	}

	// Those at home go, and the displaced must still be found behind the gaps.
	all := r.config.Frontends
	r.config.Frontends = nil
	for _, i := range displaced {
		r.config.Frontends = append(r.config.Frontends, all[i])
	}
	r.apply()
	for i, f := range all {
		datagram := segment{src: r.client, dst: f.Address, udp: true}
		if slices.Contains(displaced, i) {
			r.wantRefused(datagram, "no_backend")
		} else {
			r.wantPassed(arriving(datagram.bytes()))
		}
	}
}

func TestARefusedConfigChangesNothing(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	for want, spoil := range map[string]func(*Frontend){
		"note":               func(f *Frontend) { f.Targets = []Target{{Note: strings.Repeat("x", limit.NoteBytes+1)}} },
		"source addresses":   func(f *Frontend) { f.Sources = make([]netip.Addr, limit.Sources+1) },
		"idle timeout":       func(f *Frontend) { f.IdleTimeout = 0 },
		"entries":            func(f *Frontend) { f.Table = f.Table[:7] },
		"prefixes to allow":  func(f *Frontend) { f.Allow = make([]netip.Prefix, limit.AllowedPrefixes+1) },
		"0 to 100":           func(f *Frontend) { f.Divert = &Divert{Percent: 101} },
		"prefixes to divert": func(f *Frontend) { f.Divert = &Divert{Sources: make([]netip.Prefix, limit.DivertSources+1)} },
		"cannot divert": func(f *Frontend) {
			f.Divert = &Divert{Sources: []netip.Prefix{netip.MustParsePrefix("::ffff:10.0.0.0/104")}}
		},
		"names more": func(f *Frontend) { f.Targets = nil },
	} {
		bad := *r.frontend()
		spoil(&bad)
		wantError(t, r.Apply(Config{Frontends: []Frontend{bad}}), want)
		r.connect(0)
	}
}

func TestAFailedLoadLeavesTheOldProgramRunning(t *testing.T) {
	r, index := flowRig(t, PathDSR, 64, 0), newDevice(t)
	must(t, r.Attach(index, true))
	dir, old := r.dir.path, xdpProgram(t, index)
	must(t, r.Close())

	_, err := open(Options{PinDir: dir, MaxFlows: 64}, func() (*ebpf.CollectionSpec, error) {
		spec, err := loadBpf()
		// The verifier refuses a program that returns without setting its result.
		spec.Programs[bpfProgLbdXdp].Instructions = asm.Instructions{asm.Return()}
		return spec, err
	})
	wantError(t, err, "load the data path")
	if got := xdpProgram(t, index); got != old {
		t.Fatalf("program %d was replaced by %d", old, got)
	}

	must(t, reopen(t, dir, 64).Attach(index, true))
	if got := xdpProgram(t, index); got == old || got == 0 {
		t.Errorf("program %d was followed by %d", old, got)
	}
}

func TestOpenRefusesWhatItCannotTakeOver(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	dir := r.dir.path
	try := func(maxFlows int) error {
		_, err := Open(Options{PinDir: dir, MaxFlows: maxFlows})
		return err
	}
	wantError(t, try(64), "already running", dir)
	wantError(t, Remove(dir, nil), "already running")

	must(t, r.Close())
	later := filepath.Join(dir, "lbd-v99")
	must(t, os.Mkdir(later, 0o700))
	wantError(t, try(64), "layout 99")
	must(t, os.Remove(later))

	r.Maps = reopen(t, dir, 64)
	r.connect(0)
}

func TestNothingIsLeftOfAMountThatOpenMade(t *testing.T) {
	root := labtest.Dir(t)
	dir := filepath.Join(root, "run", "lbd-bpf")
	wantEmpty := func() {
		t.Helper()
		if entries, _ := os.ReadDir(root); len(entries) > 0 || Pinned(dir) {
			t.Fatalf("%v is left", entries)
		}
	}

	must(t, reopen(t, dir, 64).Close())
	wantEmpty()

	r := newRig(t, reopen(t, dir, 64), hookXDP, ipv4, PathDSR, false)
	must(t, r.RecordAddress(r.vip.Addr(), 7))
	must(t, r.Close())
	if !Pinned(dir) {
		t.Fatal("Close unpinned maps that are in use")
	}
	var released []string
	must(t, Remove(dir, func(addr netip.Addr, index int) error {
		released = append(released, fmt.Sprint(addr, index))
		return nil
	}))
	wantEmpty()
	if want := []string{"10.0.0.100 7"}; !slices.Equal(released, want) {
		t.Errorf("released %q, want %q", released, want)
	}

	must(t, os.WriteFile(filepath.Join(root, "precious"), nil, 0o600))
	_, err := Open(Options{PinDir: root, MaxFlows: 64})
	wantError(t, err, "would hide its files")
}

func TestPinnedTakesADirectorysNameLiterally(t *testing.T) {
	root := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(root, "pins[1]", "lbd-v1"), 0o700))
	must(t, os.Mkdir(filepath.Join(root, "pins*"), 0o700))
	if !Pinned(filepath.Join(root, "pins[1]")) || Pinned(filepath.Join(root, "pins*")) {
		t.Error("the name was taken for a pattern")
	}
}

// Kernels with tcx take this way only for an interface that already has a filter.
func TestTheClassicFilterComesAndGoes(t *testing.T) {
	m, index := openMaps(t, 64), newDevice(t)
	must(t, m.dir.addFilter(index, m.objects.LbdTc))
	must(t, m.Attach(index, false))

	device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	filters, err := netlink.FilterList(device, netlink.HANDLE_MIN_INGRESS)
	if err != nil || len(filters) != 1 || exists(m.dir.link(linkTCX, index)) {
		t.Fatalf("got filters %v (%v), want just one", filters, err)
	}

	must(t, m.Detach(index))
	qdiscs, err := netlink.QdiscList(device)
	must(t, err)
	attached, err := m.Attached()
	if err != nil || len(attached) > 0 || slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "clsact" }) {
		t.Errorf("left %v and %v (%v)", attached, qdiscs, err)
	}
}
