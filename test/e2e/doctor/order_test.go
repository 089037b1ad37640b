package doctor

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
	"github.com/lbd/lbd/test/internal/rig"
)

// test/vm does the same with a classic filter.
func TestDoctorSeesATCXProgramAheadOfLBDs(t *testing.T) {
	rig.Parallel(t)
	r, _ := patient(t, rig.NATAtTC)
	r.StartLBD()
	r.AwaitState(rig.Ready, "b1", "b2")
	rig.Check(t, r.LBD.Stop(syscall.SIGTERM))

	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_OK)), asm.Return(),
	}})
	rig.Check(t, err)
	defer program.Close()
	var other link.Link
	err = r.Node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err == nil {
			other, err = link.AttachTCX(link.TCXOptions{Program: program, Interface: eth0.Attrs().Index, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
		}
		return err
	})
	if errors.Is(err, ebpf.ErrNotSupported) {
		t.Skip("Linux has tcx from 6.6")
	}
	rig.Check(t, err)
	defer other.Close()
	r.Doctor().Expect(rig.LevelWarn, "driver", "eth0", "another tcx program runs before lbd's", "Start lbd")

	r.StartLBD()
	eventually.Succeeds(t, rig.Patience, func() error {
		if found := r.Doctor().Problems(); len(found) > 0 {
			return fmt.Errorf("doctor still says %q", found)
		}
		return nil
	})
}
