package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// isolatedVariable is set once the process has its own namespaces.
	isolatedVariable = "LBD_BENCH_ISOLATED"
	// privateDir is covered by a tmpfs that only this process sees.
	privateDir = "/run"
)

// isolate restarts the program in new network and mount namespaces, unless it
// already has. Whatever it then makes vanishes with it, however it ends.
func isolate() error {
	if os.Getenv(isolatedVariable) != "" {
		return nil
	}
	// Namespaces belong to a thread, and exec makes them the whole process's.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make namespaces: %w; run as root", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("tmpfs", privateDir, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", privateDir, err)
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up lo: %w", err)
	}
	err := unix.Exec("/proc/self/exe", os.Args, append(os.Environ(), isolatedVariable+"=1"))
	return fmt.Errorf("restart in the namespaces: %w", err)
}
