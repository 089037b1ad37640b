package rig

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab/labtest"
)

// Patience bounds waits whose length is not under test.
const Patience = 30 * time.Second

// Check ends the test if err is not nil.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Round rounds a duration to milliseconds, for the log.
func Round(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

// ContainsAll reports whether text contains all the words.
func ContainsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

// Nonzero returns the counters that are not zero.
func Nonzero(counters map[string]uint64) map[string]uint64 {
	counters = maps.Clone(counters)
	maps.DeleteFunc(counters, func(_ string, n uint64) bool { return n == 0 })
	return counters
}

// Installed returns a command for a program that `make test-e2e` installs. If the program is missing, the
// test skips, or fails in CI.
func Installed(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		labtest.Skip(t, "this test needs "+program+"; run `make test-e2e`")
	}
	return exec.Command(program, args...)
}

// AsNobody makes cmd run as the user nobody, from a copy of its program, and lets that user into the
// test's temporary directories. The test must not be parallel, because another test's fork could hold the
// copy open for writing.
func AsNobody(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	const nobody = 65534
	dir := t.TempDir()
	program, err := os.ReadFile(cmd.Path)
	Check(t, err)
	cmd.Path, cmd.Dir = filepath.Join(dir, "lbd"), dir
	Check(t, os.WriteFile(cmd.Path, program, 0o755))
	for _, path := range []string{cmd.Path, dir, filepath.Dir(dir)} {
		Check(t, os.Chmod(path, 0o755))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

// ImmediateReset bounds the time until a reset that answers the first packet. It leaves room for a busy
// machine.
const ImmediateReset = time.Second
