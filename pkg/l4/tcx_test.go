package l4_test

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func (p otherProgram) addToTCX(t *testing.T) link.Link {
	t.Helper()
	attached, err := link.AttachTCX(link.TCXOptions{
		Program: p.Program, Interface: nodeLink(t, "eth0").Attrs().Index, Attach: ebpf.AttachTCXIngress, Anchor: link.Head(),
	})
	if errors.Is(err, ebpf.ErrNotSupported) {
		t.Skip("Linux has tcx from 6.6")
	}
	must(t, err)
	t.Cleanup(func() { attached.Close() })
	return attached
}

func TestTheTCXProgramRunsBeforeOthers(t *testing.T) {
	r, log := newRecordedRig(t, l4.HookTC)
	early, late := newOtherProgram(t, netlink.TC_ACT_OK), newOtherProgram(t, netlink.TC_ACT_OK)
	early.addToTCX(t)
	r.apply(t, service(l4.NAT, r.one))
	r.expectBothWork(t, early)

	late.addToTCX(t)
	eventually.True(t, patience, "lbd has moved", func() bool { return log.count(movedNote) == 1 })
	r.expectBothWork(t, late)

	stop, observer := r.keepEchoing(t), newOtherProgram(t, netlink.TC_ACT_UNSPEC)
	for range 10 {
		attached := observer.addToTCX(t)
		l4.KeepFirst(r.Balancer)
		must(t, attached.Detach())
	}
	stop()

	programs := func() []link.AttachedProgram {
		found, err := link.QueryPrograms(link.QueryOptions{Target: nodeLink(t, "eth0").Attrs().Index, Attach: ebpf.AttachTCXIngress})
		must(t, err)
		return found.Programs
	}
	expectEqual(t, "tcx programs", len(programs()), 3)

	id, _ := programs()[0].LinkID()
	own, err := link.NewFromID(id)
	must(t, err)
	must(t, errors.Join(own.Detach(), own.Close()))
	eventually.True(t, patience, "lbd is back", func() bool { return log.count("something removed it") == 1 })
	r.expectBothWork(t, late)

	must(t, r.Close())
	must(t, l4.Detach(r.opts.PinDir))
	expectEqual(t, "tcx programs after Detach", len(programs()), 2)
}

func TestNATLeavesAloneAConnectionThatAnotherProgramHid(t *testing.T) {
	const taken, free = 2000, 2001
	r := newRig(t, l4.Options{Hook: l4.HookTC, NATPorts: []l4.PortRange{{First: taken, Last: free}}, Logger: slog.New(slog.DiscardHandler)})
	r.holdVIPs(t)
	s := service(l4.NAT, r.one)
	r.apply(t, s)

	var own []*conn
	l4.WithoutUpkeep(r.Balancer, func() {
		newOtherProgram(t, netlink.TC_ACT_OK).addToTCX(t)
		for _, backend := range s.Backends {
			own = append(own, r.node.dialFrom(t, taken, backend.Address))
		}
	})
	l4.KeepFirst(r.Balancer)

	for _, listen := range s.Listen {
		expectEqual(t, "the NAT port", r.client.reach(t, r.one.String(), l4.TCP, listen).seenAs().Port(), free)
		r.client.expectRefused(t, listen)
	}
	expectAlive(t, own...)
}
