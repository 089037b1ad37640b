package rig

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

const roleVariable = "LBD_TEST_ROLE"

// Role is a job that the test binary does in place of testing, as a child process of a test.
type Role struct {
	Name string
	Run  func(args []string) error
}

var (
	// WithoutCapability runs a program without one capability. Its arguments are NUMBER PROGRAM ARGS...
	WithoutCapability = Role{"without-capability", execWithoutCapability}
	// OnOldKernel runs a program to which uname reports Linux 2.6. Its arguments are PROGRAM ARGS...
	OnOldKernel = Role{"on-old-kernel", execOnOldKernel}
	// asBackend is the process of a [Backend]. Its arguments are NAME NETWORK...
	asBackend = Role{"backend", func(args []string) error { return serveBackend(args[0], args[1:]) }}
)

// Command returns a command that runs the test binary in this role.
func (r Role) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+r.Name)
	return cmd
}

func runRole(name string, more []Role) error {
	// Capabilities and personalities belong to a thread.
	runtime.LockOSThread()
	for _, r := range append(more, asBackend, WithoutCapability, OnOldKernel) {
		if r.Name == name {
			return r.Run(os.Args[1:])
		}
	}
	return errors.New("no such role; pass it to rig.Main")
}

func execWithoutCapability(args []string) error {
	capability, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil {
		return err
	}
	return unix.Exec(args[1], args[1:], os.Environ())
}

func execOnOldKernel(args []string) error {
	const uname26 = 0x0020000
	if _, _, errno := unix.Syscall(unix.SYS_PERSONALITY, uname26, 0, 0); errno != 0 {
		return errno
	}
	return unix.Exec(args[0], args, os.Environ())
}
