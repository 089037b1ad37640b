package preflight

import (
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// hostPIDNamespace is the kernel's fixed name for the PID namespace that is in no container.
const hostPIDNamespace = "pid:[4026531836]"

// containerInits names the programs that run one command as a container's process 1, and exit with it.
var containerInits = []string{"catatonit", "docker-init", "dumb-init", "podman-init", "tini", "tini-static"}

// IsContainerCommand reports whether this process is certain to end its container when it exits. It is then either
// process 1, or the one command that an init such as tini has started.
func IsContainerCommand() bool {
	if os.Getpid() == 1 {
		return true
	}
	if first, _ := processStat(1); os.Getppid() != 1 || !slices.Contains(containerInits, first.Comm) {
		return false
	}
	// An init also adopts orphans. The command that it started is its oldest child.
	self, selfErr := processStat(os.Getpid())
	all, err := procfs.AllProcs()
	return selfErr == nil && err == nil && !slices.ContainsFunc(all, func(p procfs.Proc) bool {
		stat, _ := p.Stat() // The process may have ended.
		return stat.PPID == 1 && stat.PID != self.PID && stat.Starttime <= self.Starttime
	})
}

func inContainer() bool {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return namespace != hostPIDNamespace
}

// entryPointEndsWithProcess reports whether process 1 appears to be a container's entry point, which exits with this process.
func entryPointEndsWithProcess() bool {
	if session, _ := unix.Getsid(0); session == 1 {
		return true // Process 1 leads this process's session, so it is taken to be an entry point script that started lbd.
	}
	// Follow the parents up to process 1. For a process that entered the container from outside, as by docker exec,
	// they lead to PID 0 instead, and process 1 does not exit with it.
	for pid := os.Getpid(); pid != 0; {
		stat, _ := processStat(pid)
		if pid == 1 {
			return slices.Contains(containerInits, stat.Comm)
		}
		pid = stat.PPID
	}
	return false
}

func processStat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}
