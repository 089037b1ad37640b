package main

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/lbd/lbd/pkg/l4"
)

// hook holds what differs between programs at XDP and at tc.
type hook struct {
	name        l4.Hook
	programType ebpf.ProgramType
	attachType  ebpf.AttachType
	// linkKind begins the name of the link that lbd pins for an interface.
	linkKind string
	// data and dataEnd are the offsets of those fields in the program's context.
	data, dataEnd int16
	// sent is the verdict on a packet that is forwarded.
	sent uint32
}

const xdpTX, tcRedirect = 3, 7

var (
	xdp = hook{l4.HookXDP, ebpf.XDP, ebpf.AttachXDP, "xdp", 0, 4, xdpTX}
	tc  = hook{l4.HookTC, ebpf.SchedCLS, ebpf.AttachNone, "tcx", 76, 80, tcRedirect}
)

func (h hook) wantSent(verdict uint32) error {
	if verdict != h.sent {
		return fmt.Errorf("the verdict at %s is %d, not %d", h.name, verdict, h.sent)
	}
	return nil
}
