package l4_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
)

const movedNote = "put lbd's tc program first again"

// otherProgram is another's tc program, which counts the packets that it sees.
type otherProgram struct {
	*ebpf.Program
	counter *ebpf.Map
}

func newOtherProgram(t *testing.T, verdict netlink.TcAct) otherProgram {
	t.Helper()
	counter, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	must(t, err)
	t.Cleanup(func() { counter.Close() })
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R1, counter.FD(), 0),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, int32(verdict)),
		asm.Return(),
	}})
	must(t, err)
	t.Cleanup(func() { program.Close() })
	return otherProgram{program, counter}
}

// addAsFilter adds or replaces the program's filter on eth0, with the handle that Cilium uses.
func (p otherProgram) addAsFilter(t *testing.T, priority uint16) {
	t.Helper()
	must(t, netlink.FilterReplace(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: nodeLink(t, "eth0").Attrs().Index, Parent: netlink.HANDLE_MIN_INGRESS,
			Handle: 1, Priority: priority, Protocol: unix.ETH_P_ALL,
		},
		Fd: p.FD(), Name: "other", DirectAction: true,
	}))
}

// expectBothWork checks that lbd forwards, and that the other program sees the host's packets.
func (r *rig) expectBothWork(t *testing.T, other otherProgram) {
	t.Helper()
	for _, to := range natVIP.both(port) {
		c := r.client.reach(t, "one", l4.TCP, to)
		expectEqual(t, "proxied connections", r.load(t).proxied, 0)
		must(t, c.Close())
	}
	var before, after uint64
	must(t, other.counter.Lookup(uint32(0), &before))
	r.client.expectRefused(t, r.node.at(ipv4, closedPort))
	must(t, other.counter.Lookup(uint32(0), &after))
	if after == before {
		t.Error("the other program saw none of the host's packets")
	}
}

// useFilter makes the balancer attach to eth0 as it does on a kernel without tcx.
func (r *rig) useFilter(t *testing.T) {
	t.Helper()
	must(t, os.MkdirAll(fmt.Sprintf("%s/lbd-v%d/links/filter-%d", r.opts.PinDir, maps.Layout(), nodeLink(t, "eth0").Attrs().Index), 0o700))
}

var filterLine = regexp.MustCompile(`pref (\d+) bpf .*handle \w+ (\w+)`)

// bpfFilters lists those of eth0 as NAME@PRIORITY, in the order in which they run.
func bpfFilters(t *testing.T) string {
	t.Helper()
	var all []string
	for _, match := range filterLine.FindAllStringSubmatch(tc(t, "filter show dev eth0 ingress"), -1) {
		all = append(all, match[2]+"@"+match[1])
	}
	return strings.Join(all, " ")
}

func awaitFilters(t *testing.T, want string) {
	t.Helper()
	if !eventually.Holds(patience, func() bool { return bpfFilters(t) == want }) {
		t.Fatalf("the filters are %q, want %q", bpfFilters(t), want)
	}
}

// keepEchoing holds a connection busy until the function that it returns is called. One
// packet that reached the host in place of lbd would have it reset.
func (r *rig) keepEchoing(t *testing.T) (stop func()) {
	c, stopping, result := r.client.reach(t, "one", l4.TCP, natVIP.at(ipv4, port)), make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			select {
			case <-stopping:
				result <- c.Close()
				return
			default:
			}
			if err := c.echo(100); err != nil {
				result <- err
				return
			}
		}
	}()
	return func() {
		t.Helper()
		close(stopping)
		must(t, <-result)
	}
}

func TestTheFilterRunsBeforeOthers(t *testing.T) {
	r, log := newRecordedRig(t, l4.HookTC)
	cilium := newOtherProgram(t, netlink.TC_ACT_OK)
	tc(t, "qdisc add dev eth0 clsact")
	cilium.addAsFilter(t, 1)
	r.useFilter(t)
	r.apply(t, service(l4.NAT, r.one))
	expectEqual(t, "the filters", bpfFilters(t), "lbd@1 other@1")
	r.expectBothWork(t, cilium)

	t.Run("the other is replaced", func(t *testing.T) {
		defer r.keepEchoing(t)()
		cilium.addAsFilter(t, 1)
		expectEqual(t, "the filters", bpfFilters(t), "lbd@1 other@1")
		expectEqual(t, "moves in the log", log.count(movedNote), 0)
	})
	t.Run("all filters are removed", func(t *testing.T) {
		tc(t, "filter del dev eth0 ingress")
		awaitFilters(t, "lbd@445")
	})
	t.Run("the other comes later", func(t *testing.T) {
		for _, step := range []struct {
			priority uint16
			want     string
		}{{50, "lbd@49 other@50"}, {1, "lbd@1 other@1 other@50"}} {
			cilium.addAsFilter(t, step.priority)
			awaitFilters(t, step.want)
			r.expectBothWork(t, cilium)
		}
		expectEqual(t, "moves in the log", log.count("filter other with tc priority 50 ran before it"), 1)
	})
	t.Run("the qdisc is removed", func(t *testing.T) {
		tc(t, "qdisc del dev eth0 clsact")
		awaitFilters(t, "lbd@445")
	})
	t.Run("a move leaves no gap", func(t *testing.T) {
		defer r.keepEchoing(t)()
		observer := newOtherProgram(t, netlink.TC_ACT_UNSPEC)
		for priority := uint16(40); priority > 20; priority -= 2 {
			observer.addAsFilter(t, priority)
			l4.KeepFirst(r.Balancer)
			expectEqual(t, "the first filter", strings.Fields(bpfFilters(t))[0], fmt.Sprint("lbd@", priority-1))
		}
		expectEqual(t, "lbd's filters", strings.Count(bpfFilters(t), "lbd"), 1)
	})
	t.Run("a filter that cannot be passed comes later", func(t *testing.T) {
		const note = "cannot make lbd's tc program run first"
		tc(t, "filter add dev eth0 ingress prio 1 protocol ip u32 match u32 0 0 flowid 1:1")
		eventually.True(t, patience, "the log says so", func() bool { return log.count(note) > 0 })
		l4.KeepFirst(r.Balancer)
		expectEqual(t, "warnings in the log", log.count(note), 1)
	})

	others := strings.Fields(bpfFilters(t))[1:]
	must(t, r.Close())
	must(t, l4.Detach(r.opts.PinDir))
	expectEqual(t, "the filters after Detach", bpfFilters(t), strings.Join(others, " "))
}

func TestFiltersThatLeaveNoPlaceAreRefused(t *testing.T) {
	r, _ := newRecordedRig(t, l4.HookTC)
	services := []l4.Service{service(l4.NAT, r.one)}
	expectRefusal := func(words string) {
		t.Helper()
		before := tc(t, "filter show dev eth0 ingress")
		r.useFilter(t)
		err := r.Apply(services)
		expectError(t, err, words)
		expectError(t, err, "or set node.hook: userspace")
		expectEqual(t, "the filters", tc(t, "filter show dev eth0 ingress"), before)
	}

	tc(t, "qdisc add dev eth0 ingress_block 7 ingress")
	expectRefusal("shared block")
	tc(t, "qdisc del dev eth0 ingress")

	const takeAll = " protocol all u32 match u32 0 0 flowid 1:1"
	tc(t, "qdisc add dev eth0 ingress")
	tc(t, "filter add dev eth0 parent ffff: prio 1"+takeAll)
	expectRefusal("u32 filter with tc priority 1 runs first")

	// The fix works, also under an ingress qdisc.
	tc(t, "filter del dev eth0 parent ffff: prio 1")
	tc(t, "filter add dev eth0 parent ffff: prio 446"+takeAll)
	r.useFilter(t)
	r.apply(t, services...)
	expectEqual(t, "the filters", bpfFilters(t), "lbd@445")
	r.client.reach(t, "one", l4.TCP, natVIP.at(ipv4, port))

	must(t, r.Close())
	must(t, l4.Detach(r.opts.PinDir))
	expectEqual(t, "the filters after Detach", bpfFilters(t), "")
	expectEqual(t, "the other filter is left", strings.Contains(tc(t, "filter show dev eth0 ingress"), "pref 446 u32"), true)
}

// The first release knows its filter only at priority 445, with the handle 0x1bd.
func TestTheFilterStaysInPlaceUntilAHandoverIsOver(t *testing.T) {
	r, _ := newRecordedRig(t, l4.HookTC)
	services := []l4.Service{service(l4.NAT, r.one)}
	r.useFilter(t)
	r.apply(t, services...)
	defer r.keepEchoing(t)()

	next := succeed(t, r.Balancer, r.opts)
	r.Suspend()
	newOtherProgram(t, netlink.TC_ACT_UNSPEC).addAsFilter(t, 1)
	must(t, next.Resume())
	must(t, next.Apply(services))
	l4.KeepFirst(next)
	expectEqual(t, "the filters", bpfFilters(t), "other@1 lbd@445")
	expectEqual(t, "the usual handle", strings.Contains(tc(t, "filter show dev eth0 ingress"), "handle 0x1bd lbd"), true)

	must(t, r.Leave())
	awaitFilters(t, "lbd@1 other@1")
}
