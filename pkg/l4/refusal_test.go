package l4_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// expectRefusal applies bad along with a change that is good in itself, and
// checks that neither has left a trace.
func (r *rig) expectRefusal(t *testing.T, bad l4.Service, words string) {
	t.Helper()
	s := service(l4.NAT, r.one)
	r.apply(t, s)
	open := r.connect(t, s, "one")
	before, hadXDP := r.stats(t), r.node.hasXDP(t, "eth1")

	bad.Name = "bad"
	expectError(t, r.Apply([]l4.Service{service(l4.NAT, r.two), bad}), words)

	expectAlive(t, open...)
	r.connect(t, s, "one")
	expectHolder(t, spareVIP, "")
	expectHolder(t, dsrVIP, "")
	expectEqual(t, "XDP is on eth1", r.node.hasXDP(t, "eth1"), hadXDP)
	expectEqual(t, "the backends", fmt.Sprint(r.Backends(l4.TCP, s.Listen[0])), fmt.Sprint(s.Backends))
	r.expectInterfaces(t, fmt.Sprint(before.Interfaces))
	expectEqual(t, "the resets", fmt.Sprint(r.stats(t).Resets), fmt.Sprint(before.Resets))
}

func TestKernelRefusalsChangeNothing(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	onSpare := func(edit func(*l4.Service)) l4.Service {
		s := service(l4.NAT, r.three)
		s.Listen = spareVIP.both(port)
		edit(&s)
		return s
	}

	t.Run("dsr to this node", func(t *testing.T) {
		r.expectRefusal(t, service(l4.DSR, r.node), "backend 10.1.0.1:80 is this node, which dsr cannot forward to; use forward: nat")
	})
	t.Run("dsr across a router", func(t *testing.T) {
		r.expectRefusal(t, service(l4.DSR, r.far), "backend [fd00:3::2]:80 is behind the router fd00:1::254")
	})
	t.Run("another host's address as a source", func(t *testing.T) {
		r.expectRefusal(t, onSpare(func(s *l4.Service) { s.Sources = r.client.addrs() }), "address 10.1.0.2 is in use on eth0")
	})
	t.Run("a network's broadcast address", func(t *testing.T) {
		r.expectRefusal(t, onSpare(listenOn("10.1.0.255:80")), "10.1.0.255 is the broadcast address of one of this node's networks")
	})
	// The next two fail only once the addresses have been added.
	t.Run("another XDP program", func(t *testing.T) {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
		must(t, err)
		defer program.Close()
		r.node.withLink(t, "eth1", func(link netlink.Link) error { return netlink.LinkSetXdpFd(link, program.FD()) })
		defer r.node.withLink(t, "eth1", func(link netlink.Link) error { return netlink.LinkSetXdpFd(link, -1) })
		r.expectRefusal(t, onSpare(func(*l4.Service) {}), "attach XDP to eth1: another XDP program is attached; remove it, or set node.hook: tc")
	})
	t.Run("more than the maps hold", func(t *testing.T) {
		r.expectRefusal(t, onSpare(func(s *l4.Service) {
			for p := range uint16(128) {
				s.Listen = append(s.Listen, spareVIP.at(ipv4, 1000+p))
				s.Backends = append(s.Backends, l4.Backend{Address: r.three.at(ipv4, 1000+p)})
			}
		}), "pairs of a listen address and a backend; at most 16383 fit")
	})

	t.Run("a data path from another pin directory", func(t *testing.T) {
		other, err := l4.Open(l4.Options{PinDir: labtest.BPFFS(t), MaxFlows: 64})
		must(t, err)
		defer func() { must(t, other.Close()) }()
		expectError(t, other.Apply([]l4.Service{service(l4.NAT, r.two)}), "eth0 has the data path of an lbd with another pinDir")
		r.client.reach(t, "one", l4.TCP, natVIP.at(ipv4, port))
	})
	t.Run("the pin directory is taken", func(t *testing.T) {
		_, err := l4.Open(r.opts)
		expectError(t, err, "another lbd")
		expectError(t, l4.Detach(r.opts.PinDir), "lbd")
		must(t, r.Close())
		_, err = l4.Open(l4.Options{Hook: l4.HookUserspace, PinDir: r.opts.PinDir})
		expectError(t, err, `run "lbd detach" first`)
		r.client.reach(t, "one", l4.TCP, natVIP.at(ipv4, port))
	})
}

func TestUserspaceRefusalsChangeNothing(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookUserspace})
	r.serveTCP(t, r.node, "node", r.node.at(ipv4, 22).String())
	spare := r.node.at(ipv4, 23)

	s := service(l4.NAT, r.one)
	s.Listen = append(spareVIP.both(port), spare, r.node.at(ipv4, 22))
	r.expectRefusal(t, s, "address already in use; stop what holds the port")
	r.serveTCP(t, r.node, "node", spare.String())
}

func TestOptionsThatDoNotFitTheHost(t *testing.T) {
	r := newRig(t, l4.Options{Hook: l4.HookTC, Interfaces: []string{"eth9", "lo"}, NATPorts: []l4.PortRange{{First: 30000, Last: 40000}}})
	err := r.Apply([]l4.Service{service(l4.NAT, r.one)})
	expectError(t, err, `interface "eth9" does not exist`)
	expectError(t, err, `interface "lo" is not Ethernet`)
	expectError(t, err, "NAT ports 30000-40000 overlap the host's ephemeral ports 32768-60999")
	expectHolder(t, natVIP, "")

	must(t, r.Close())
	left, err := os.ReadDir(r.opts.PinDir)
	must(t, err)
	if slices.ContainsFunc(left, func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), "lbd") }) {
		t.Errorf("the pin directory still holds %v", left)
	}
}
