package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestHandoverUnderLoadLosesNoRequest(t *testing.T) {
	t.Parallel()
	inModes(t, l7Modes, func(t *testing.T, m mode) {
		t.Parallel()
		u := newUpgradeRig(newRig(t, m))
		atL4, atL7, hangUp := u.openStreams()
		program := u.program()
		var last *successor
		u.underLoad(func() {
			second := u.handOver()
			if m.hook == l4.HookXDP && u.program() == program {
				t.Error("the interface still has the old program")
			}
			// A handover may change between the kernel's hooks. The first process is still finishing.
			if m.hook == l4.HookXDP {
				u.config.mode.hook = l4.HookTC
				u.saveConfig()
			}
			last = u.handOver()
			atL7.finish(t)
			hangUp()
			u.awaitCleanExit()
			eventually.Succeeds(t, patience, second.hasExited)
		})
		atL4.finish(t)
		u.expectNoResets()
		if got := u.status().Hook; got != string(u.config.mode.hook) {
			t.Errorf("the hook is %s, want %s", got, u.config.mode.hook)
		}
		u.expectLocked()

		// The last process is in charge of the data path and the address.
		u.backends[0].turnUnready()
		u.awaitState(draining, "b1")
		u.expectL4Avoids("b1")
		check(t, last.Kill())
		eventually.Succeeds(t, patience, last.hasExited)
		u.mustRun("detach")
	})
}

func TestFailedHandoverUnderLoadLosesNoRequest(t *testing.T) {
	t.Parallel()
	u := newUpgradeRig(newRig(t, usualMode))
	atL4, atL7, _ := u.openStreams()
	program, good := u.program(), u.config.clone()
	edit := func(change func(*config)) func() {
		return func() {
			change(&u.config)
			u.saveConfig()
		}
	}
	otherLayout := filepath.Join(u.config.pinDir, "lbd-v99")

	u.underLoad(func() {
		for _, failure := range []struct {
			spoil func()
			want  string
			flags []string
		}{
			{spoil: func() { check(t, os.Remove(u.installed)) }, want: "no such file"},
			{spoil: func() { u.installText("#!/bin/sh\n", 0o644) }, want: "may not execute it"},
			{spoil: func() { u.installText("#!/bin/sh\nexit 3\n", 0o755) }, want: "exit status 3"},
			{spoil: func() { u.installText("#!/bin/sh\nexec sleep 60\n", 0o755) }, want: "was killed", flags: []string{"--timeout", "300ms"}},
			{spoil: func() {
				u.installText(`#!/bin/sh`+"\n"+`printf '\0\0\0\37{"kind":"hello","versions":[2]}' >&3; exec sleep 60`, 0o755)
			}, want: "handover versions [2]"},
			{spoil: func() { u.write(configName, u.config.withTwoMistakes()) }, want: `unknown key "drainTimout"`},
			{spoil: func() { check(t, os.Mkdir(otherLayout, 0o755)) }, want: "holds maps of layout 99, and this lbd knows layout"},
			{spoil: edit(func(c *config) { c.pinDir += "/other" }), want: "node.pinDir cannot be made by a handover; stop lbd, run `lbd detach`"},
			{spoil: edit(func(c *config) { c.mode.hook = l4.HookUserspace }), want: "node.hook cannot be made by a handover"},
			// This one fails in its turn.
			{spoil: edit(func(c *config) { c.vip = l4ClientIP }), want: l4ClientIP},
		} {
			failure.spoil()
			u.expectFailedHandover(failure.want, failure.flags...)
			if got := u.program(); got != program {
				t.Fatalf("after %q the interface has program %d, want %d", failure.want, got, program)
			}
			u.install()
			check(t, os.RemoveAll(otherLayout))
			u.config = good.clone()
			u.saveConfig()
		}
	})
	slices.Concat(atL4, atL7).finish(t)
	u.expectNoResets()
	u.expectLocked()
}

func TestOldProcessUndoesWhatAKilledSuccessorDid(t *testing.T) {
	t.Parallel()
	u := newUpgradeRig(newRig(t, usualMode))
	atL4, atL7, _ := u.openStreams()
	program, good := u.program(), u.config.clone()
	u.config.members[0].weight, u.config.members[1].weight = 0, 0
	u.saveConfig()

	u.underLoad(func() {
		next, release := u.stallTurn()
		// Held still, the old process cannot commit before the new one is dead.
		check(t, errors.Join(u.lbd.Signal(unix.SIGSTOP), unix.Waitid(unix.P_PID, u.lbd.Pid, nil, unix.WSTOPPED, nil)))
		release()
		eventually.Succeeds(t, patience, func() error { return u.logHas(`backend=b2 address=10.0.0.12:7002 reason="weight 0"`) })
		if u.program() == program {
			t.Error("the new process has not swapped its program in")
		}
		check(t, next.Kill())
		eventually.Succeeds(t, patience, next.hasExited)
		check(t, u.lbd.Signal(unix.SIGCONT))
		eventually.Succeeds(t, patience, func() error { return u.logHas("the old lbd goes on serving") })
	})
	if got := u.program(); got != program {
		t.Errorf("the interface has program %d, want the old one, %d", got, program)
	}
	if got := u.spreadAtL4(); len(got) != 3 {
		t.Errorf("new connections go to %v, as the dead process would have it", got)
	}
	u.backends[2].turnUnready()
	u.awaitState(draining, "b3")
	u.expectL4Avoids("b3")

	u.config = good
	u.saveConfig()
	u.underLoad(func() { u.handOver() })
	slices.Concat(atL4, atL7).finish(t)
}

func TestSuccessorCarriesOnWhenTheOldProcessIsKilled(t *testing.T) {
	t.Parallel()
	u := newUpgradeRig(newRig(t, modes[1]))
	atL4, _, _ := u.openStreams()
	_, release := u.stallTurn()
	_ = u.lbd.Stop(syscall.SIGKILL)
	u.expectLocked()
	// This waits in the queue of the socket that both had.
	queued := u.connect(caller{from: clientIP})
	release()
	queued.mustPost(t)
	atL4.finish(t)
	u.underLoad(func() { u.handOver() })
}

func (u *upgradeRig) logHas(phrase string) error {
	if text, err := os.ReadFile(u.log); err != nil || !strings.Contains(string(text), phrase) {
		return errors.Join(fmt.Errorf("the log lacks %q", phrase), err)
	}
	return nil
}

func (u *upgradeRig) expectLocked() {
	u.t.Helper()
	commands := []string{"run", "detach"}
	if u.config.mode.hook == l4.HookUserspace {
		commands = commands[:1]
	}
	for _, command := range commands {
		if output, exitStatus := u.run(u.command(command)); exitStatus != 1 || !strings.Contains(output, "already running") {
			u.t.Errorf("lbd %s: exit status %d, want it refused:\n%s", command, exitStatus, output)
		}
	}
}

func (u *upgradeRig) spreadAtL4() map[string]int {
	u.t.Helper()
	got := map[string]int{}
	for range 60 {
		conn := u.connect(caller{http1: true, from: l4ClientIP})
		got[conn.mustPost(u.t).backend]++
		conn.Close()
	}
	return got
}

func (u *upgradeRig) expectL4Avoids(name string) {
	u.t.Helper()
	if got := u.spreadAtL4(); got[name] > 0 {
		u.t.Errorf("%s should get no new connections, yet they went to %v", name, got)
	}
}
