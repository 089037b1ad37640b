package lab

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// newNamespace returns the only reference to a new network namespace.
func newNamespace() (netns.NsHandle, error) {
	ns := netns.None()
	err := inNamespace(
		func() error { return unix.Unshare(unix.CLONE_NEWNET) },
		func() (err error) {
			ns, err = netns.Get()
			return err
		})
	return ns, err
}

// inNamespace calls enter to move this thread to another network namespace, runs f
// there, and moves back.
func inNamespace(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	home, err := netns.Get()
	if err != nil {
		return fmt.Errorf("open this network namespace: %w", err)
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() {
		if err := netns.Set(home); err != nil {
			// Any goroutine could land on this thread, and so in the wrong network.
			panic(fmt.Sprintf("lab: leave a network namespace: %v", err))
		}
	}()
	return f()
}

// withHostname runs f on a thread that has a hostname of its own meanwhile.
func withHostname(name string, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	home, err := os.Open("/proc/thread-self/ns/uts")
	if err != nil {
		return fmt.Errorf("open this UTS namespace: %w", err)
	}
	defer home.Close()
	if err := unix.Unshare(unix.CLONE_NEWUTS); err != nil {
		return fmt.Errorf("make a UTS namespace: %w", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWUTS); err != nil {
			panic(fmt.Sprintf("lab: leave a UTS namespace: %v", err))
		}
	}()
	if err := unix.Sethostname([]byte(name)); err != nil {
		return fmt.Errorf("set the hostname %q: %w", name, err)
	}
	return f()
}
