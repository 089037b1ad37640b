package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/rig"
)

// container returns a command that runs args with mounts that end with it.
type container func(pinDir string, args []string) *exec.Cmd

var containers = map[string]container{
	"as process 1":                   withEntryPoint(`exec "$@"`),
	"under a script":                 withEntryPoint(`"$@" & trap 'kill $!; wait $!; exit 0' TERM; wait`),
	"under dumb-init":                withEntryPoint(`exec dumb-init "$@"`),
	"after a script mounted a bpffs": withEntryPoint(`mkdir -p "$0"; mount -t bpf bpf "$0"; exec "$@"`),
	"with the host's processes":      inMountNamespace,
}

// withEntryPoint runs a script as a container runtime does: as process 1, in a session of its own. Its $0 is the pinDir.
func withEntryPoint(script string) container {
	return func(pinDir string, args []string) *exec.Cmd {
		cmd := exec.Command("sh", append([]string{"-ec", "mount -t proc proc /proc; " + script, pinDir}, args...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Setsid: true}
		return cmd
	}
}

func inMountNamespace(_ string, args []string) *exec.Cmd {
	return exec.Command("unshare", append([]string{"--mount"}, args...)...)
}

// network returns the node's state without its files.
func network(r *rig.Rig) rig.NodeState {
	return slices.DeleteFunc(r.NodeState(), func(line string) bool { return strings.HasPrefix(line, "file ") })
}

// newContainerRig returns a rig with one backend, and the state of its node's network.
func newContainerRig(t *testing.T) (*rig.UpgradeRig, rig.NodeState) {
	t.Helper()
	r := rig.New(t, rig.UsualMode)
	r.AddBackend()
	r.SaveConfig()
	u := &rig.UpgradeRig{Rig: r, Log: filepath.Join(r.Logs, "lbd")}
	r.ShowOnFailure("lbd", u.Log)
	return u, network(r)
}

func startIn(container container, r *rig.UpgradeRig) {
	r.T.Helper()
	r.LBD = r.StartLogged(container(r.Config.PinDir, r.Command("run").Args), r.Log)
	r.AwaitReady()
	r.Sample(3)
}

func expectStopToLeave(r *rig.Rig, want rig.NodeState) {
	r.T.Helper()
	rig.Check(r.T, r.LBD.Stop(syscall.SIGTERM))
	if got := network(r); !slices.Equal(got, want) {
		r.T.Errorf("the node has %q, want %q", got, want)
	}
}

func TestAStopInAContainerLeavesNothing(t *testing.T) {
	rig.Parallel(t)
	rig.Installed(t, "dumb-init")
	for name, container := range containers {
		t.Run(name, func(t *testing.T) {
			r, fresh := newContainerRig(t)
			startIn(container, r)
			expectStopToLeave(r.Rig, fresh)
			r.RunDoctor(container(r.Config.PinDir, r.Command("doctor").Args)).Expect(rig.LevelWarn, "bpffs", "end with lbd")
		})
	}
}

// The container sees a private mount of a whole bpffs, just as if its entry point had made it.
func TestTheHostsBPFFSOutlastsAContainer(t *testing.T) {
	rig.Parallel(t)
	r, _ := newContainerRig(t)
	r.Config.PinDir = labtest.BPFFS(t)
	r.SaveConfig()
	booted := time.Now().Add(-time.Minute)
	rig.Check(t, os.Chtimes(r.Config.PinDir, booted, booted))
	startIn(containers["as process 1"], r)
	held := r.Open(3)
	rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
	held.ExpectAlive(t, "the container's end")
}

// supervisor runs lbd in a session of its own, as runit does, and starts it again whenever it ends. On SIGHUP it stops
// lbd, and on SIGTERM it also exits.
const supervisor = `set +e; trap 'kill $!' HUP; trap 'kill $!; wait $!; exit 0' TERM
while :; do setsid "$@" & while kill -0 $! 2>/dev/null; do wait $!; done; done`

func TestASupervisedContainerKeepsItsAddressOnlyWhileItLasts(t *testing.T) {
	rig.Parallel(t)
	r, fresh := newContainerRig(t)
	var cmd *exec.Cmd
	startIn(func(pinDir string, args []string) *exec.Cmd {
		cmd = withEntryPoint(supervisor)(pinDir, args)
		return cmd
	}, r)
	held := r.Open(3)
	rig.Check(t, cmd.Process.Signal(syscall.SIGHUP))
	eventually.True(t, rig.Patience, "lbd has started again", func() bool {
		log, _ := os.ReadFile(r.Log)
		return strings.Count(string(log), "msg=started") == 2
	})
	held.ExpectAlive(t, "a restart in the container")

	rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
	eventually.True(t, rig.Patience, "the node is as it was", func() bool { return slices.Equal(network(r.Rig), fresh) })
}

func TestAHandoverDoesNotEndTheContainer(t *testing.T) {
	rig.Parallel(t)
	rig.Installed(t, "dumb-init")
	for _, name := range []string{"as process 1", "under dumb-init"} {
		t.Run(name, func(t *testing.T) {
			r, _ := newContainerRig(t)
			startIn(containers[name], r)
			if output, exitStatus := r.Run(r.Command("handover")); exitStatus != 1 || !strings.Contains(output, "replace the container") {
				t.Fatalf("lbd handover: exit status %d, want 1 and the advice to replace the container:\n%s", exitStatus, output)
			}
			r.Sample(3)
		})
	}
}

func TestTheNextContainerTakesOverAKilledOnesAddress(t *testing.T) {
	rig.Parallel(t)
	r, fresh := newContainerRig(t)
	startIn(inMountNamespace, r)
	_ = r.LBD.Stop(os.Kill)
	eventually.True(t, rig.Patience, "the programs are detached", func() bool {
		return !slices.ContainsFunc(network(r.Rig), func(line string) bool { return strings.Contains(line, "program") })
	})
	startIn(inMountNamespace, r)
	expectStopToLeave(r.Rig, fresh)
}

// The process that is killed is a successor, which found the bpffs mounted already.
func TestAKillInAContainerLeavesNothingForLong(t *testing.T) {
	rig.Parallel(t)
	r, fresh := newContainerRig(t)
	startIn(inMountNamespace, r)
	held := r.Open(3)
	successor := r.HandOver()
	r.AwaitCleanExit()
	held.ExpectAlive(t, "a handover")

	rig.Check(t, successor.Kill())
	eventually.True(t, rig.Patience, "the node is as it was", func() bool { return slices.Equal(network(r.Rig), fresh) })
}
