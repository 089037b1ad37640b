package test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
)

// test/vm does the same with a classic filter.
func TestDoctorSeesATCXProgramAheadOfLBDs(t *testing.T) {
	t.Parallel()
	r, _ := patient(t, natAtTC)
	r.startLBD()
	r.awaitState(ready, "b1", "b2")
	check(t, r.lbd.Stop(syscall.SIGTERM))

	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_OK)), asm.Return(),
	}})
	check(t, err)
	defer program.Close()
	var other link.Link
	err = r.node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err == nil {
			other, err = link.AttachTCX(link.TCXOptions{Program: program, Interface: eth0.Attrs().Index, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
		}
		return err
	})
	if errors.Is(err, ebpf.ErrNotSupported) {
		t.Skip("Linux has tcx from 6.6")
	}
	check(t, err)
	defer other.Close()
	r.doctor().expect(diagnosedWarning, "driver", "eth0", "another tcx program runs before lbd's", "Start lbd")

	r.startLBD()
	eventually.Succeeds(t, patience, func() error {
		if found := r.doctor().complaints(); len(found) > 0 {
			return fmt.Errorf("doctor still says %q", found)
		}
		return nil
	})
}
