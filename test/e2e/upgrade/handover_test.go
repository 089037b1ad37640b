package upgrade

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestHandoverUnderLoadLosesNoRequest(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.L7Modes, func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		u := rig.NewUpgradeRig(rig.New(t, m))
		atL4, atL7, hangUp := openStreams(u)
		program := u.XDPProgram()
		var last *rig.Successor
		underLoad(u, func() {
			second := u.HandOver()
			if m.Hook == l4.HookXDP && u.XDPProgram() == program {
				t.Error("the interface still has the old program")
			}
			// A handover may change between the kernel's hooks. The first process is still finishing.
			if m.Hook == l4.HookXDP {
				u.Config.Mode.Hook = l4.HookTC
				u.SaveConfig()
			}
			last = u.HandOver()
			atL7.Finish(t)
			hangUp()
			u.AwaitCleanExit()
			eventually.Succeeds(t, rig.Patience, second.HasExited)
		})
		atL4.Finish(t)
		u.ExpectNoResets()
		if got := u.Status().Hook; got != string(u.Config.Mode.Hook) {
			t.Errorf("the hook is %s, want %s", got, u.Config.Mode.Hook)
		}
		expectLocked(u)

		// The last process is in charge of the data path and the address.
		u.Backends[0].TurnUnready()
		u.AwaitState(rig.Draining, "b1")
		expectL4Avoids(u, "b1")
		rig.Check(t, last.Kill())
		eventually.Succeeds(t, rig.Patience, last.HasExited)
		u.MustRun("detach")
	})
}

func TestFailedHandoverUnderLoadLosesNoRequest(t *testing.T) {
	rig.Parallel(t)
	u := rig.NewUpgradeRig(rig.New(t, rig.UsualMode))
	atL4, atL7, _ := openStreams(u)
	program, good := u.XDPProgram(), u.Config.Clone()
	edit := func(change func(*rig.Config)) func() {
		return func() {
			change(&u.Config)
			u.SaveConfig()
		}
	}
	otherLayout := filepath.Join(u.Config.PinDir, "lbd-v99")

	underLoad(u, func() {
		for _, failure := range []struct {
			spoil func()
			want  string
			flags []string
		}{
			{spoil: func() { rig.Check(t, os.Remove(u.Installed)) }, want: "no such file"},
			{spoil: func() { u.InstallText("#!/bin/sh\n", 0o644) }, want: "may not execute it"},
			{spoil: func() { u.InstallText("#!/bin/sh\nexit 3\n", 0o755) }, want: "exit status 3"},
			{spoil: func() { u.InstallText("#!/bin/sh\nexec sleep 60\n", 0o755) }, want: "was killed", flags: []string{"--timeout", "300ms"}},
			{spoil: func() {
				u.InstallText(`#!/bin/sh`+"\n"+`printf '\0\0\0\37{"kind":"hello","versions":[2]}' >&3; exec sleep 60`, 0o755)
			}, want: "handover versions [2]"},
			{spoil: func() { u.Write(rig.ConfigName, u.Config.YAMLWithTwoMistakes()) }, want: `unknown key "drainTimout"`},
			{spoil: func() { rig.Check(t, os.Mkdir(otherLayout, 0o755)) }, want: "holds maps of layout 99, and this lbd knows layout"},
			{spoil: edit(func(c *rig.Config) { c.PinDir += "/other" }), want: "node.pinDir cannot be made by a handover; stop lbd, run `lbd detach`"},
			{spoil: edit(func(c *rig.Config) { c.Mode.Hook = l4.HookUserspace }), want: "node.hook cannot be made by a handover"},
			// This one fails in its turn.
			{spoil: edit(func(c *rig.Config) { c.VIP = rig.L4ClientIP }), want: rig.L4ClientIP},
		} {
			failure.spoil()
			u.ExpectFailedHandover(failure.want, failure.flags...)
			if got := u.XDPProgram(); got != program {
				t.Fatalf("after %q the interface has program %d, want %d", failure.want, got, program)
			}
			u.Install()
			rig.Check(t, os.RemoveAll(otherLayout))
			u.Config = good.Clone()
			u.SaveConfig()
		}
	})
	slices.Concat(atL4, atL7).Finish(t)
	u.ExpectNoResets()
	expectLocked(u)
}

func TestOldProcessUndoesWhatAKilledSuccessorDid(t *testing.T) {
	rig.Parallel(t)
	u := rig.NewUpgradeRig(rig.New(t, rig.UsualMode))
	atL4, atL7, _ := openStreams(u)
	program, good := u.XDPProgram(), u.Config.Clone()
	u.Config.Members[0].Weight, u.Config.Members[1].Weight = 0, 0
	u.SaveConfig()

	underLoad(u, func() {
		next, release := u.StallHandover()
		// Held still, the old process cannot commit before the new one is dead.
		rig.Check(t, errors.Join(u.LBD.Signal(unix.SIGSTOP), unix.Waitid(unix.P_PID, u.LBD.Pid, nil, unix.WSTOPPED, nil)))
		release()
		eventually.Succeeds(t, rig.Patience, func() error { return u.LogHas(`backend=b2 address=10.0.0.12:7002 reason="weight 0"`) })
		if u.XDPProgram() == program {
			t.Error("the new process has not swapped its program in")
		}
		rig.Check(t, next.Kill())
		eventually.Succeeds(t, rig.Patience, next.HasExited)
		rig.Check(t, u.LBD.Signal(unix.SIGCONT))
		eventually.Succeeds(t, rig.Patience, func() error { return u.LogHas("the old lbd goes on serving") })
	})
	if got := u.XDPProgram(); got != program {
		t.Errorf("the interface has program %d, want the old one, %d", got, program)
	}
	if got := spreadAtL4(u); len(got) != 3 {
		t.Errorf("new connections go to %v, as the dead process would have it", got)
	}
	u.Backends[2].TurnUnready()
	u.AwaitState(rig.Draining, "b3")
	expectL4Avoids(u, "b3")

	u.Config = good
	u.SaveConfig()
	underLoad(u, func() { u.HandOver() })
	slices.Concat(atL4, atL7).Finish(t)
}

func TestSuccessorCarriesOnWhenTheOldProcessIsKilled(t *testing.T) {
	rig.Parallel(t)
	u := rig.NewUpgradeRig(rig.New(t, rig.Modes[1]))
	atL4, _, _ := openStreams(u)
	_, release := u.StallHandover()
	_ = u.LBD.Stop(syscall.SIGKILL)
	expectLocked(u)
	// This waits in the queue of the socket that both had.
	queued := u.Connect(rig.WebOptions{From: rig.ClientIP})
	release()
	queued.MustPost(t)
	atL4.Finish(t)
	underLoad(u, func() { u.HandOver() })
}

func expectLocked(u *rig.UpgradeRig) {
	u.T.Helper()
	commands := []string{"run", "detach"}
	if u.Config.Mode.Hook == l4.HookUserspace {
		commands = commands[:1]
	}
	for _, command := range commands {
		if output, exitStatus := u.Run(u.Command(command)); exitStatus != 1 || !strings.Contains(output, "already running") {
			u.T.Errorf("lbd %s: exit status %d, want it refused:\n%s", command, exitStatus, output)
		}
	}
}

func spreadAtL4(u *rig.UpgradeRig) map[string]int {
	u.T.Helper()
	got := map[string]int{}
	for range 60 {
		conn := u.Connect(rig.WebOptions{HTTP1: true, From: rig.L4ClientIP})
		got[conn.MustPost(u.T).Backend]++
		conn.Close()
	}
	return got
}

func expectL4Avoids(u *rig.UpgradeRig, name string) {
	u.T.Helper()
	if got := spreadAtL4(u); got[name] > 0 {
		u.T.Errorf("%s should get no new connections, yet they went to %v", name, got)
	}
}
