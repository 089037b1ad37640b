package preflight

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// clockTick is the unit of a process's start time in /proc, and the most by which a file's times lag the clock.
const clockTick = 10 * time.Millisecond

// Lifetime says what a bpffs ends with, and with it the data path that is pinned there.
type Lifetime int

const (
	// EndsWithHost is a bpffs that lasts until a reboot, as far as lbd can tell.
	EndsWithHost Lifetime = iota
	// EndsWithContainer is a bpffs of a container whose process 1 outlives lbd, and may start it again.
	EndsWithContainer
	// EndsWithProcess is a bpffs that is unmounted when this process exits.
	EndsWithProcess
)

// PinDirLifetime returns the lifetime of the bpffs on dir. If dir is not on a bpffs, it answers for a bpffs that this
// process would mount there. It returns EndsWithHost if /proc does not describe the mount.
func PinDirLifetime(dir string) Lifetime {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &stat)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return PinDirLifetime(filepath.Dir(dir))
	}
	mounts, _ := procfs.GetMounts()
	i := slices.IndexFunc(mounts, func(m *procfs.MountInfo) bool { return m.MountID == int(stat.Mnt_id) })
	if err != nil || i < 0 {
		return EndsWithHost
	}
	mount := mounts[i]
	_, shared := mount.OptionalFields["shared"]
	_, slave := mount.OptionalFields["master"]
	if mount.FSType == "bpf" {
		// A bpffs lasts while any mount namespace has a mount of it. A shared or slave mount is taken to exist in
		// another namespace too, and so is a bpffs that is older than process 1.
		if shared || slave || !isYoungerThanProcess1(mount) {
			return EndsWithHost
		}
		return lifetimeOf(func(m *procfs.MountInfo) bool { return m.MajorMinorVer == mount.MajorMinorVer })
	}
	// A bpffs mounted here would also appear in the other namespaces that share the parent mount, and outlive this
	// process there. That fails if the parent is a slave mount, as in a systemd unit, because mounts do not propagate
	// from a slave back to the host.
	if shared && !slave {
		return EndsWithHost
	}
	return lifetimeOf(func(m *procfs.MountInfo) bool { return m.MountID == mount.MountID })
}

// isYoungerThanProcess1 reports whether a bpffs was created after process 1 started. A container cannot see the host's
// mounts, so this is how lbd tells a bpffs mounted in the container from an older one that the host provides as a
// volume. A bpffs records no creation time, so the earlier of its root directory's atime and mtime is used.
func isYoungerThanProcess1(mount *procfs.MountInfo) bool {
	var root unix.Stat_t
	var uptime unix.Timespec
	first, err := processStat(1)
	if mount.Root != "/" || errors.Join(err, unix.Stat(mount.MountPoint, &root), unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)) != nil {
		return false
	}
	age := time.Since(time.Unix(0, min(root.Atim.Nano(), root.Mtim.Nano())))
	return age >= 0 && age <= time.Duration(uptime.Nano())-time.Duration(first.Starttime)*clockTick+2*clockTick
}

// lifetimeOf returns the lifetime of a mount that does not propagate, by which other processes have a matching one.
func lifetimeOf(matches func(*procfs.MountInfo) bool) Lifetime {
	// This compares lists of mounts and not mount namespaces, because reading /proc/PID/ns/mnt needs the right to
	// ptrace the process, and reading /proc/PID/mountinfo does not.
	hasMount := func(pid int) bool {
		mounts, _ := procfs.GetProcMounts(pid) // The process may have ended.
		return slices.ContainsFunc(mounts, matches)
	}
	// When process 1 exits, the kernel kills the rest of the container.
	if os.Getpid() == 1 {
		return EndsWithProcess
	}
	if inContainer() && hasMount(1) {
		if entryPointEndsWithProcess() {
			return EndsWithProcess
		}
		return EndsWithContainer
	}
	self, selfErr := procfs.Self()
	all, err := procfs.AllProcs()
	if selfErr != nil || err != nil || slices.ContainsFunc(all, func(p procfs.Proc) bool { return p.PID != self.PID && hasMount(p.PID) }) {
		return EndsWithHost
	}
	return EndsWithProcess
}
