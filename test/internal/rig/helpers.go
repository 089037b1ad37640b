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

func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Round rounds a figure for the log.
func Round(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

func ContainsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

func Nonzero(counters map[string]uint64) map[string]uint64 {
	counters = maps.Clone(counters)
	maps.DeleteFunc(counters, func(_ string, n uint64) bool { return n == 0 })
	return counters
}

// Installed is a command for a program that `make test-e2e` installs.
func Installed(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		labtest.Skip(t, "this test needs "+program+"; run `make test-e2e`")
	}
	return exec.Command(program, args...)
}

// AsNobody has cmd run without privileges, from a copy of its program that
// nobody can reach. It opens up the test's temporary directories likewise.
// The test must not be parallel: another's fork could hold the copy open for writing.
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

// AtOnce bounds a reset that answers the first packet. It leaves room for a busy machine.
const AtOnce = time.Second
