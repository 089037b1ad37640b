package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"
)

// This is the oldest kernel that pkg/maps accepts.
const oldestMajor, oldestMinor = 6, 1

const orUserspace = "or set node.hook: userspace."

func checkKernel(_ context.Context, e *environment) []finding {
	if !e.usesKernel() {
		return nil
	}
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // A release that does not parse counts as too old.
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return []finding{problem("Linux %s is too old: forwarding in the kernel needs %d.%d", release, oldestMajor, oldestMinor).
			fixedBy("Upgrade it, " + orUserspace)}
	}
	if len(missingCapabilities(capBPF, capPerfmon, capNetAdmin)) > 0 {
		return []finding{fine("Linux %s", release)}
	}

	// Each probe loads an empty program, and attaches it to nothing.
	for _, kind := range []ebpf.ProgramType{ebpf.XDP, ebpf.SchedCLS, ebpf.SkLookup, ebpf.Syscall} {
		switch err := features.HaveProgramType(kind); {
		case errors.Is(err, ebpf.ErrNotSupported):
			return []finding{problem("Linux %s was built without BPF programs of the type %v", release, kind).
				fixedBy("Boot your distribution's stock kernel, " + orUserspace)}
		case err != nil:
			return []finding{problem("Linux %s refuses to load BPF: %v", release, err).
				fixedBy("Run lbd outside any user namespace or seccomp filter that forbids it, " + orUserspace)}
		}
	}
	if sysctl("net/core/bpf_jit_enable") == "0" {
		return []finding{warning("Linux %s interprets BPF, which is several times slower", release).
			fixedBy("Turn the compiler on, and restart lbd:", "sysctl -w net.core.bpf_jit_enable=1")}
	}
	return []finding{fine("Linux %s, which loads BPF", release)}
}

// sysctl returns the value of a key under /proc/sys, or "" if it cannot be read.
func sysctl(key string) string {
	text, _ := os.ReadFile("/proc/sys/" + key)
	return strings.TrimSpace(string(text))
}
