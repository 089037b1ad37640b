package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// git runs in dir, and knows nothing of the user's settings.
func git(t *testing.T, dir string, args ...string) string {
	t.Helper()
	need(t, "git")
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
	return must(t, cmd)
}

func TestVersionsRiseWithHistory(t *testing.T) {
	t.Parallel()
	need(t, "dpkg")
	script, err := filepath.Abs(repository + "/systemd/package/version")
	rig.Check(t, err)
	dir := t.TempDir()
	git(t, dir, "init")

	last := "0"
	// rises takes a pattern for the version.
	rises := func(want string) {
		t.Helper()
		cmd := exec.Command(script)
		cmd.Dir = dir
		got := must(t, cmd)
		if !regexp.MustCompile("^" + want + "$").MatchString(got) {
			t.Errorf("the version is %s, want %s", got, want)
		}
		run(t, "dpkg", "--validate-version", got)
		run(t, "dpkg", "--compare-versions", got, "gt", last)
		last = got
	}
	commit := func() { git(t, dir, "commit", "--allow-empty", "--message", "change") }

	for range 11 {
		commit()
		rises(`0\.0\.0\+git\d+\.[0-9a-f]{7}`)
	}
	git(t, dir, "tag", "vendor-drop")
	git(t, dir, "tag", "v0.9.0-rc.1")
	rises(`0\.9\.0~rc\.1`)
	commit()
	rises(`0\.9\.0~rc\.1\+git12\..*`)
	git(t, dir, "tag", "--annotate", "--message", "release", "v0.9.0")
	rises(`0\.9\.0`)
	rig.Check(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o644))
	git(t, dir, "add", "file")
	rises(`0\.9\.0\+dirty`)
	commit()
	rises(`0\.9\.0\+git13\.[0-9a-f]{7}`)
	git(t, dir, "tag", "v0.10.0")
	rises(`0\.10\.0`)
}

// Under sudo, a rewritten index would belong to root, and a umask of 077 would then lock the user out of their clone.
func TestTheVersionScriptLeavesGitsIndexAlone(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs(repository + "/systemd/package/version")
	rig.Check(t, err)
	dir := t.TempDir()
	file, index := filepath.Join(dir, "file"), filepath.Join(dir, ".git", "index")
	rig.Check(t, os.WriteFile(file, nil, 0o644))
	git(t, dir, "init")
	git(t, dir, "add", "file")
	git(t, dir, "commit", "--message", "change")
	rig.Check(t, os.Chtimes(file, time.Time{}, time.Now().Add(-time.Hour))) // The index is now out of date.
	before, err := os.Stat(index)
	rig.Check(t, err)

	cmd := exec.Command(script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	must(t, cmd)
	if after, err := os.Stat(index); err != nil || !os.SameFile(before, after) {
		t.Errorf("the script replaced .git/index (%v)", err)
	}
}

func TestGoInstallFromACloneGivesTheSameProgram(t *testing.T) {
	t.Parallel()
	// The origin is the working tree as git would commit it, so that the test sees uncommitted changes.
	origin, clone, bin := t.TempDir(), t.TempDir(), t.TempDir()
	tree, err := filepath.Abs(repository)
	rig.Check(t, err)
	git(t, origin, "init")
	git(t, origin, "--work-tree", tree, "add", "--all")
	git(t, origin, "commit", "--message", "snapshot")
	git(t, clone, "clone", "file://"+origin, ".")

	// With -trimpath it shares the Makefile's compiled packages. -buildvcs=auto is
	// Go's default, which some machines turn off.
	cmd := exec.Command("go", "install", "-trimpath", "-buildvcs=auto", "./cmd/lbd")
	cmd.Dir, cmd.Env = clone, append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0")
	must(t, cmd)

	root := unpacked(t)
	installed, packaged := filepath.Join(bin, "lbd"), filepath.Join(root, "usr/bin/lbd")
	_, layout, _ := strings.Cut(run(t, packaged, "version"), "map layout")
	wantIn(t, run(t, installed, "version"), "\ncommit "+git(t, clone, "rev-parse", "HEAD")[:12]+"\nmap layout"+layout)
	if got, want := run(t, installed, "--help"), run(t, packaged, "--help"); got != want {
		t.Errorf("its commands are\n%s\nwant\n%s", got, want)
	}

	m := newMachine(t)
	m.copy(installed, "/usr/local/bin/lbd")
	m.sh("mkdir -p /etc/lbd")
	m.startForwarding()
}
