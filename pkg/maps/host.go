package maps

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// The oldest kernel on which the data path is tested.
const oldestMajor, oldestMinor = 6, 1

// checkHost checks the kernel's version and the process's capabilities, to give a clearer error
// than the bpf system call would.
func checkHost() error {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return fmt.Errorf("read the kernel's version: %w", err)
	}
	if err := checkRelease(unix.ByteSliceToString(name.Release[:])); err != nil {
		return err
	}
	return checkCapabilities()
}

func checkRelease(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("read the kernel's version from %q: %w", release, err)
	}
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return fmt.Errorf("kernel %s is too old: forwarding in the kernel needs Linux %d.%d or later; upgrade it, or set node.hook: userspace",
			release, oldestMajor, oldestMinor)
	}
	return nil
}

func checkCapabilities() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	has := func(capability int) bool { return sets[capability/32].Effective&(1<<(capability%32)) != 0 }

	var missing []string
	for _, need := range []struct {
		name string
		held bool
	}{
		{"CAP_BPF", has(unix.CAP_BPF) || has(unix.CAP_SYS_ADMIN)},
		{"CAP_PERFMON", has(unix.CAP_PERFMON) || has(unix.CAP_SYS_ADMIN)},
		{"CAP_NET_ADMIN", has(unix.CAP_NET_ADMIN)},
	} {
		if !need.held {
			missing = append(missing, need.name)
		}
	}
	if missing != nil {
		return fmt.Errorf("missing privileges: forwarding in the kernel needs %s; run lbd as root, or set node.hook: userspace",
			strings.Join(missing, ", "))
	}
	return nil
}
