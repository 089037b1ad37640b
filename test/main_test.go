// Package test runs the lbd binary end to end, in test networks.
package test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab/labtest"
)

// binaryVariable names the lbd under test. Without it, one is built.
const binaryVariable = "LBD"

// patience bounds waits whose length is not under test.
const patience = 30 * time.Second

// A role is a job that the test binary does in place of testing, as a child of
// a test. Most of them change the process and then become another program.
type role string

const (
	roleVariable = "LBD_TEST_ROLE"

	asBackend         role = "backend"            // NAME NETWORK...
	asSoakBackend     role = "soak-backend"       // NAME RECORDS
	withoutCapability role = "without-capability" // NUMBER PROGRAM ARGS...
	onOldKernel       role = "on-old-kernel"      // PROGRAM ARGS...
)

func TestMain(m *testing.M) {
	if r := role(os.Getenv(roleVariable)); r != "" {
		if err := r.play(os.Args[1:]); err != nil {
			log.Fatalf("%s: %v", r, err)
		}
		return
	}
	if os.Getenv(binaryVariable) == "" {
		if err := buildLBD(); err != nil {
			log.Fatal(err)
		}
	}
	labtest.Main(m)
}

func buildLBD() error {
	if output, err := exec.Command("make", "-C", "..", "build").CombinedOutput(); err != nil {
		return fmt.Errorf("make build: %w\n%s", err, output)
	}
	path, err := filepath.Abs("../bin/lbd")
	if err != nil {
		return err
	}
	return os.Setenv(binaryVariable, path)
}

func lbdBinary() string { return os.Getenv(binaryVariable) }

func (r role) command(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+string(r))
	return cmd
}

func (r role) play(args []string) (err error) {
	// Capabilities and personalities belong to a thread.
	runtime.LockOSThread()
	switch r {
	case asBackend:
		return serveBackend(args[0], args[1:])
	case asSoakBackend:
		return serveSoak(args[0], args[1])
	case withoutCapability:
		err, args = dropCapability(args[0]), args[1:]
	case onOldKernel:
		const uname26 = 0x0020000 // uname then reports Linux 2.6.
		if _, _, errno := unix.Syscall(unix.SYS_PERSONALITY, uname26, 0, 0); errno != 0 {
			err = errno
		}
	}
	if err != nil {
		return err
	}
	return unix.Exec(args[0], args, os.Environ())
}

func dropCapability(number string) error {
	capability, err := strconv.Atoi(number)
	if err != nil {
		return err
	}
	return unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ms rounds a figure for the log.
func ms(d time.Duration) time.Duration { return d.Round(time.Millisecond) }
