package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// refusal is a way to start lbd that must fail.
type refusal struct {
	name string
	// prepare may write files, and returns the command.
	prepare func(*rig) *exec.Cmd
	// want holds parts of the error: the thing, the cause and the next step.
	want []string
}

var refusals = []refusal{
	{"bad config", runBadConfig, badConfigErrors},
	{"without CAP_NET_ADMIN", func(r *rig) *exec.Cmd {
		return withoutCapability.command(append([]string{strconv.Itoa(unix.CAP_NET_ADMIN)}, r.command("run").Args...)...)
	}, []string{"CAP_NET_ADMIN", "root"}},
	{"not root", func(r *rig) *exec.Cmd {
		return asNobody(r.t, r.command("run"))
	}, []string{"root"}},
	{"old kernel", func(r *rig) *exec.Cmd {
		return onOldKernel.command(r.command("run").Args...)
	}, []string{"2.6", "6.1", "userspace"}},
}

var badConfigErrors = []string{`bad.yaml:9:5`, `unknown key "drainTimout"`, `did you mean "drainTimeout"?`, `bad.yaml:10:`}

func (c config) withTwoMistakes() []byte {
	return append(c.yaml(), "    drainTimout: 10s\n    slowStart: soon\n"...)
}

func runBadConfig(r *rig) *exec.Cmd {
	return exec.Command(lbdBinary(), "run", "-c", r.write("bad.yaml", r.config.withTwoMistakes()))
}

// asNobody has cmd run without privileges, from a copy of its program that
// nobody can reach. It opens up the test's temporary directories likewise.
// The test must not be parallel: another's fork could hold the copy open for writing.
func asNobody(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	const nobody = 65534
	dir := t.TempDir()
	program, err := os.ReadFile(cmd.Path)
	check(t, err)
	cmd.Path, cmd.Dir = filepath.Join(dir, "lbd"), dir
	check(t, os.WriteFile(cmd.Path, program, 0o755))
	for _, path := range []string{cmd.Path, dir, filepath.Dir(dir)} {
		check(t, os.Chmod(path, 0o755))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

func (r *rig) expectRefusal(cmd *exec.Cmd, want ...string) {
	r.t.Helper()
	before := r.footprint()
	output, exitStatus := r.run(cmd)
	r.t.Logf("lbd said: %s", strings.TrimSpace(output))
	if exitStatus != 1 {
		r.t.Errorf("exit status %d, want 1", exitStatus)
	}
	for _, part := range want {
		if !strings.Contains(output, part) {
			r.t.Errorf("the error does not mention %q", part)
		}
	}
	r.expectFootprint(before)
}

func TestRefusedStartLeavesAFreshNodeUntouched(t *testing.T) {
	for _, refusal := range refusals {
		t.Run(refusal.name, func(t *testing.T) {
			r := newRig(t, usualMode)
			r.addServer("b")
			r.saveConfig()
			r.expectRefusal(refusal.prepare(r), refusal.want...)
		})
	}
}

func TestRefusedRestartLeavesTheKernelForwarding(t *testing.T) {
	for _, refusal := range refusals {
		t.Run(refusal.name, func(t *testing.T) {
			r, _ := serving(t, usualMode)
			held := r.open(30)
			check(t, r.lbd.Stop(syscall.SIGTERM))
			// Another user could not open root's stateDir, and would fail on that alone.
			check(t, os.RemoveAll(r.config.stateDir))

			r.expectRefusal(refusal.prepare(r), refusal.want...)
			held.expectAlive(t, "a refused start")
			r.sample(30)
		})
	}
}

func TestSecondLBDIsRefused(t *testing.T) {
	r, _ := serving(t, usualMode)
	held := r.open(30)

	rival := r.config
	rival.stateDir, rival.metrics, rival.vip = filepath.Join(r.dir, "rival"), "127.0.0.1:9181", "10.0.0.101"
	r.expectRefusal(exec.Command(lbdBinary(), "run", "-c", r.write("rival.yaml", rival.yaml())), r.config.pinDir, "another")
	r.expectRefusal(r.command("run"), "already running")

	held.expectAlive(t, "a second lbd tried to start")
	r.sample(30)
	r.reload()
}

func TestBadReloadKeepsTheRunningConfig(t *testing.T) {
	r, _ := serving(t, usualMode)
	held := r.open(30)

	bad := r.config
	bad.members, bad.vip = bad.members[:1], "10.0.0.101"
	r.write(configName, bad.withTwoMistakes())
	r.expectRefusal(r.command("reload"), "lbd.yaml:9:5", `did you mean "drainTimeout"?`, "lbd.yaml:10:")

	held.expectAlive(t, "a refused reload")
	if got := r.sample(100); len(got) != 3 {
		t.Errorf("new connections went to %v, want all three backends still", got)
	}
}
