package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
)

// supervised has the watchdog meant for lbd's process, as systemd would.
func supervised(t *testing.T) (*node, *fakeSystemd, *backend) {
	s := newFakeSystemd(t)
	n, c := upgradable(t, s.env, "WATCHDOG_USEC=200000")
	launch := n.launch
	n.launch = func(cmd *exec.Cmd) {
		launch(cmd)
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `export WATCHDOG_PID=$$; exec "$@"`, "sh"}, cmd.Args...)
	}
	return n, s, c
}

func TestSystemdHearsOfEachPhase(t *testing.T) {
	t.Parallel()
	n, s, _ := supervised(t)
	n.start()
	pid := n.process.Process.Pid
	eventually.Contains(t, patience, "READY=1", s.text)
	held := n.dial("a", "b")
	expectExit(t, 0, n.args("reload"))
	n.extra += "nonsense: 1\n"
	n.write()
	expectExit(t, 1, n.args("reload"))
	n.signal(syscall.SIGTERM)
	eventually.Contains(t, patience, "STOPPING=1", s.text)
	s.awaitFeeds(pid)
	held.Close()
	n.wait()

	got := regexp.MustCompile(`(?m)^\d+: (WATCHDOG=1\n)?`).ReplaceAllString(s.text(), "")
	if want := regexp.MustCompile(`^(EXTEND_TIMEOUT_USEC=\d+\n)?READY=1 STATUS=Serving
RELOADING=1 MONOTONIC_USEC=\d+ STATUS=Reloading
READY=1 STATUS=Serving
RELOADING=1 MONOTONIC_USEC=\d+ STATUS=Reloading
READY=1 STATUS=Serving; the last reload failed: .*unknown key "nonsense".*
STOPPING=1 STATUS=Stopping.*
$`); !want.MatchString(got) {
		t.Errorf("systemd heard:\n%swant:\n%s", got, want)
	}
}

func TestSystemdWaitsForTheFirstProbes(t *testing.T) {
	t.Parallel()
	n, s, c := supervised(t)
	c.set(hung)
	cmd := command(t.Context(), n.args("run")...)
	n.launch(cmd)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	s.awaitFeeds(cmd.Process.Pid)
	expectExit(t, 0, n.args("reload"))
	s.awaitFeeds(cmd.Process.Pid)
	if strings.Contains(s.text(), "READY") {
		t.Errorf("before the first probes, systemd heard:\n%s", s.text())
	}
	c.set(healthy)
	eventually.Contains(t, patience, "READY=1", s.text)
}

func TestSystemdFollowsAHandover(t *testing.T) {
	t.Parallel()
	n, s, c := supervised(t)
	n.setL7(canaryAt(100))
	n.start()
	old := n.process.Process.Pid
	open := n.connect(nil).streamFrom(c)
	eventually.Contains(t, patience, "READY=1", s.text)

	n.install("#!/bin/sh\nexit 1\n", 0o700)
	expectExit(t, 1, n.args("handover"), "ended without taking over")
	eventually.Contains(t, patience, "STATUS=Serving; the last handover failed", s.text)

	n.installLBD()
	reached, release := n.stallTurn()
	outcome := n.inBackground("handover")
	reached()
	next := n.successor(2)
	s.awaitFeeds(old)
	release()
	expectPhrases(t, outcome(), "exit 0")
	s.awaitFeeds(next.pid)
	open.Close()
	n.wait()
	s.awaitFeeds(next.pid)

	before, after, _ := strings.Cut(s.text(), fmt.Sprintf("%d: MAINPID=%d WATCHDOG=1\n", old, next.pid))
	for pid, text := range map[int]string{old: before, next.pid: after} {
		if lines := strings.Count(text, "\n"); lines == 0 || strings.Count("\n"+text, fmt.Sprintf("\n%d: ", pid)) != lines {
			t.Errorf("only the main process, %d, may speak here:\n%s", pid, text)
		}
	}
	// Only its parent learns of a process's end.
	next.signal(syscall.SIGTERM)
	process, err := os.FindProcess(next.pid)
	must(t, err)
	if state, err := process.Wait(); err != nil || !state.Success() {
		t.Errorf("the supervisor's wait for the new process gave %v, %v", state, err)
	}
}
