package l4_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l4"
)

// culprits lists each error's service, followed by its backend if it names one.
func culprits(errs []l4.ServiceError) string {
	var names []string
	for _, e := range errs {
		if e.Backend.IsValid() {
			names = append(names, e.Service+"/"+e.Backend.String())
		} else {
			names = append(names, e.Service)
		}
	}
	slices.Sort(names)
	return fmt.Sprint(slices.Compact(names))
}

func anyService(l4.Service) bool   { return true }
func isOptional(s l4.Service) bool { return s.Optional }

func (r *rig) expectRejected(t *testing.T, want, words string, services ...l4.Service) {
	t.Helper()
	rejected, err := r.ApplyPartial(services, anyService)
	must(t, err)
	expectEqual(t, "the rejected", culprits(rejected), want)
	expectError(t, l4.ServiceErrors(rejected), words)
}

func (r *rig) expectBackends(t *testing.T, s l4.Service, want ...l4.Backend) {
	t.Helper()
	expectEqual(t, "the backends of "+s.Name, fmt.Sprint(r.Backends(l4.TCP, s.Listen[0])), fmt.Sprint(want))
}

func named(name string, listen netip.AddrPort, addresses ...netip.AddrPort) l4.Service {
	return l4.Service{Name: name, Listen: []netip.AddrPort{listen}, Backends: backends(addresses...)}
}

func TestApplyNamesWhatItRefuses(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookTC})
	services := []l4.Service{service(l4.NAT, r.one), service(l4.DSR, r.two, r.far)}
	faults, _ := errors.AsType[l4.ServiceErrors](r.Apply(services))
	expectEqual(t, "the faults", culprits(faults), "[dsr/10.3.0.2:80 dsr/[fd00:3::2]:80]")

	_, err := r.ApplyPartial(services, isOptional)
	expectError(t, err, "is behind the router")
	expectHolder(t, natVIP, "")
}

func TestOneBadServiceBlocksNoOther(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	r.holdVIPs(t)
	one, two, three, far := r.one.at(ipv4, port), r.two.at(ipv4, port), r.three.at(ipv4, port), r.far.at(ipv4, port)
	nat, dsr := natVIP.at(ipv4, port), dsrVIP.at(ipv4, port)
	direct := func(addresses ...netip.AddrPort) l4.Service {
		s := named("other", dsr, addresses...)
		s.Forward = l4.DSR
		return s
	}
	// In each case the good service moves from one backend to another, whatever is rejected beside it.
	before, good := named("good", nat, one), named("good", nat, two)
	run := func(name string, other l4.Service, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			r.apply(t, before, other)
			test(t)
			r.expectBackends(t, good, good.Backends...)
			r.client.reach(t, "two", l4.TCP, nat)
		})
	}

	run("bad backends", direct(one), func(t *testing.T) {
		r.expectRejected(t, "[other/0.0.0.0:80 other/10.3.0.2:80]", "is behind the router", good, direct(one, far, two, addrPorts("0.0.0.0:80")[0]))
		r.expectBackends(t, direct(), backends(one, two)...)
	})
	run("a bad change to a backend in force", direct(one), func(t *testing.T) {
		bad := direct(one)
		bad.Backends[0].Note = string(make([]byte, limit.NoteBytes+1))
		r.expectRejected(t, "[other/"+one.String()+"]", "has a note of", good, bad)
		r.expectBackends(t, bad, backends(one)...)
	})
	run("new settings that a backend in force cannot meet", named("other", dsr, far, one), func(t *testing.T) {
		bad := direct(far, one, two)
		bad.Backends[1].Weight = 0
		r.expectRejected(t, "[other]", "is behind the router", good, bad)
		r.expectBackends(t, bad, bad.Backends[:2]...)
		r.client.reach(t, "far", l4.TCP, dsr)
	})
	run("a listen address that is in force", direct(one), func(t *testing.T) {
		r.expectRejected(t, "[early late]", "is already a listen address", named("early", dsr, two), good, direct(one), named("late", nat, one))
		r.client.reach(t, "one", l4.TCP, dsr)
	})
	run("another host's address", direct(one), func(t *testing.T) {
		spare := spareVIP.at(ipv4, port)
		r.expectRejected(t, "[bad]", "is in use on eth0", good, named("bad", r.client.at(ipv4, port), one), named("new", spare, one))
		r.client.reach(t, "one", l4.TCP, spare)
	})
	run("an interface that takes no program", direct(one), func(t *testing.T) {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
		must(t, err)
		defer program.Close()
		r.node.withLink(t, "eth1", func(link netlink.Link) error { return netlink.LinkSetXdpFd(link, program.FD()) })
		defer r.node.withLink(t, "eth1", func(link netlink.Link) error { return netlink.LinkSetXdpFd(link, -1) })
		r.expectRejected(t, "[good/"+three.String()+"]", "attach XDP to eth1", named("good", nat, two, three))
	})
	run("more than the maps hold", direct(one), func(t *testing.T) {
		huge := l4.Service{Name: "huge"}
		for p := range uint16(128) {
			huge.Listen = append(huge.Listen, natVIP.at(ipv4, 1000+p))
			huge.Backends = append(huge.Backends, l4.Backend{Address: r.one.at(ipv4, 1000+p)})
		}
		rejected, err := r.ApplyPartial([]l4.Service{good, huge}, anyService)
		must(t, err)
		expectError(t, l4.ServiceErrors(rejected), "at most 16383 fit")
		r.expectBackends(t, huge, slices.DeleteFunc(huge.Backends, func(b l4.Backend) bool {
			return slices.ContainsFunc(rejected, func(e l4.ServiceError) bool { return e.Backend == b.Address })
		})...)
	})
}

func TestAFaultOfNoOneServiceRejectsAllThatIsNew(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	r.holdVIPs(t)
	one, two, three := r.one.at(ipv4, port), r.two.at(ipv4, port), r.three.at(ipv4, port)
	r.apply(t, named("old", natVIP.at(ipv4, port), one, two))

	s := named("old", natVIP.at(ipv4, port), one, two, three)
	s.Backends[0].Weight = 0
	huge := l4.Service{Name: "huge", Listen: loopbackPorts(limit.Frontends)}
	r.expectRejected(t, "[huge old/"+three.String()+"]", "1025 listen addresses", s, huge)
	r.expectBackends(t, s, s.Backends[:2]...)
}

func TestAPortThatIsTakenBlocksNoOtherService(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	r.apply(t)
	taken, free, one := r.node.at(ipv4, 22), r.node.at(ipv4, 23), r.one.at(ipv4, port)
	r.serveTCP(t, r.node, "node", taken.String())
	r.expectRejected(t, "[bad]", "address already in use", named("bad", taken, one), named("good", free, one))
	r.client.reach(t, "one", l4.TCP, free)
}
