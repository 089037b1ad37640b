//go:build vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
)

// guest is a machine with its own kernel and systemd. The image fixes its name
// and its addresses.
type guest struct{ *machine }

// shortcuts are kernel arguments that save time under emulation.
const shortcuts = "mitigations=off nokaslr init_on_alloc=0 cryptomgr.notests fsck.mode=skip audit=0 " +
	"modprobe.blacklist=ata_piix,ata_generic,kvm_amd,kvm_intel,button,evdev,serio_raw"

// boot starts a guest. Its disk is the image, with changes kept only until it ends.
// It is on the given segments too, as eth2 and on.
func (s *site) boot(t *testing.T, more ...*lab.Segment) guest {
	t.Helper()
	sharedDisk := filepath.Join(s.dir, "shared.ext4")
	local(t, "mkfs.ext4", "-q", "-d", s.shared, sharedDisk, "512M")

	cmd := exec.Command("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio", "-m", "1024",
		// The guest's clock counts its instructions, at two nanoseconds each. So no
		// timeout in it fires merely because the real machine is busy.
		"-accel", "tcg", "-icount", "shift=1",
		"-kernel", filepath.Join(*inputs, "vmlinuz"), "-initrd", filepath.Join(*inputs, "initrd.img"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 "+shortcuts,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+filepath.Join(*inputs, "root.ext4"),
		"-drive", "if=virtio,format=raw,readonly=on,file="+sharedDisk,
		"-device", "virtio-rng-pci")
	// Native XDP wants a second queue to send on.
	for _, segment := range append([]*lab.Segment{s.management, s.lan}, more...) {
		addNIC(cmd, segment.Tap(2))
	}
	g := guest{s.start(t, "balancer", 10, s.workstation, cmd)}
	t.Cleanup(func() { g.report(t) })
	return g
}

func addNIC(qemu *exec.Cmd, queues []*os.File) {
	var descriptors []string
	for _, queue := range queues {
		descriptors = append(descriptors, fmt.Sprint(3+len(qemu.ExtraFiles)))
		qemu.ExtraFiles = append(qemu.ExtraFiles, queue)
	}
	id := "tap" + descriptors[0]
	qemu.Args = append(qemu.Args,
		"-netdev", "tap,id="+id+",fds="+strings.Join(descriptors, ":"),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mq=on,vectors=%d,romfile=", id, 2*len(queues)+2))
}

func (g guest) report(t *testing.T) {
	if !t.Failed() || g.login == nil || ended(g.login) {
		return
	}
	journal, err := g.try("journalctl --no-pager --no-hostname --merge -o short-precise -n 400 _TRANSPORT=stdout + _PID=1 + PRIORITY={0,1,2,3,4}")
	t.Logf("the journal:\n%s", journal)
	if err != nil {
		t.Log(err)
	}
	if *hold > 0 {
		fmt.Printf("For %v: nsenter -m -t %d ssh -F %s %s\n", *hold, os.Getpid(), g.site.sshConfig(), g.name)
		time.Sleep(*hold)
	}
}

// awaitBoot waits until systemd has started everything, and expects no failure.
func (g guest) awaitBoot(t *testing.T) {
	t.Helper()
	g.logIn(t)
	g.run(t, "systemctl is-system-running --wait || ! systemctl --failed")
}

func (g guest) reboot(t *testing.T) {
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := g.run(t, bootID)
	_, _ = g.try("systemctl reboot") // It may end the login before it returns.
	eventually.Succeeds(t, patience, func() error {
		if !ended(g.login) {
			return fmt.Errorf("%s is still up", g.name)
		}
		return nil
	})
	g.awaitBoot(t)
	if g.run(t, bootID) == before {
		t.Fatalf("%s did not reboot", g.name)
	}
}
