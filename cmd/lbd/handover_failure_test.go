package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
)

// saying returns a program that sends one message of the handover protocol, and waits.
func saying(message string) string {
	return fmt.Sprintf("#!/bin/sh\nprintf '\\0\\0\\0\\%o%s' >&3\nexec sleep 60\n", len(message), message)
}

func TestFailingBinaryLeavesTheOldOneServing(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	must(t, err)
	n, _ := upgradable(t)
	n.start()
	held := n.dial("a", "b")
	program := func(text string) func() { return func() { n.install(text, 0o700) } }
	edit := func(from, to string) func() {
		return func() {
			text, err := os.ReadFile(n.file())
			must(t, err)
			must(t, os.WriteFile(n.file(), []byte(strings.Replace(string(text), from, to, 1)), 0o600))
		}
	}
	n.underLoad(func() {
		for _, failure := range []struct {
			spoil func()
			want  string
			flags []string
		}{
			{spoil: func() { must(t, os.Remove(n.binary())) }, want: "no such file"},
			{spoil: func() { n.install("#!/bin/sh\n", 0o600) }, want: "may not execute it"},
			{spoil: program("half a download"), want: "not a program for this machine"},
			{spoil: program("#!/bin/sh\nexit 3\n"), want: "ended without taking over (exit status 3)"},
			{spoil: program("#!/bin/sh\nexec sleep 60\n"), want: "had not taken over after 200ms, and was killed", flags: []string{"--timeout", "200ms"}},
			{spoil: program("#!/bin/sh\necho nonsense >&3\nexec sleep 60\n"), want: "not the handover protocol"},
			{spoil: program(saying(`{"kind":"hello","versions":[2,3]}`)), want: "versions [2 3], and the running lbd version 1; restart"},
			{spoil: program(fmt.Sprintf("#!/bin/sh\n%q \"$@\"\nexit\n", self)), want: "a wrapper must exec it"},
			{spoil: edit("drainTimeout", "drainTimout"), want: `unknown key "drainTimout"`},
			{spoil: edit("hook: userspace", "hook: tc"), want: "node.hook cannot be made by a handover; restart lbd"},
			{spoil: edit(n.metrics, n.backends[0].address), want: "node.metrics: listen"},
			// This one fails in its turn.
			{spoil: edit(n.listen, strings.Replace(reserveAddress(t), "127.0.0.2", "127.0.0.1", 1)), want: "stop what holds the port"},
		} {
			failure.spoil()
			expectExit(t, 1, append(n.args("handover"), failure.flags...), n.binary()+" did not take over, and the old lbd goes on serving", failure.want)
			n.installLBD()
			n.write()
		}

		// The command would follow the file to the other directory.
		edit(n.stateDir, t.TempDir())()
		n.signal(syscall.SIGUSR2)
		eventually.Contains(t, patience, "node.stateDir cannot be made by a handover", n.log)
		n.write()
		expectExit(t, 0, n.args("reload"))
		n.handOver()
	})
	expectAlive(t, held)
}

func TestNewProcessThatFailsInItsTurn(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func(*generation){
		"(signal: killed)": func(g *generation) { g.signal(syscall.SIGKILL) },
		"had not put its config in force 7s after loading it": func(*generation) {},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			n, _ := upgradable(t)
			n.start()
			reached, release := n.stallTurn()
			outcome := n.inBackground("handover")
			reached()
			defer release()
			next := n.successor(1)

			// The old one serves meanwhile, by its probes, and lets no other start.
			n.backends[0].set("broken")
			n.await("a=draining b=ready c=ready")
			n.dial("b")
			expectExit(t, 1, n.args("run"), "already running")
			fail(next)
			expectPhrases(t, outcome(), "exit 1", want)
			expectPhrases(t, next.state(), "exited")
			expectExit(t, 0, n.args("reload"))
			n.dial("b")
		})
	}
}

func TestNewProcessCarriesOnWhenTheOldOneIsKilled(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.start()
	reached, release := n.stallTurn()
	n.signal(syscall.SIGUSR2)
	reached()
	n.successor(1)
	n.signal(syscall.SIGKILL)
	n.wait()
	expectExit(t, 1, n.args("run"), "already running")
	release()
	n.dial("a", "b")
	n.await("a=ready b=ready c=ready")
	expectPhrases(t, n.log(), "carrying on without it")
}

func TestSIGTERMCallsAHandoverOff(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.start()
	held := n.dial("a", "b")
	reached, release := n.stallTurn()
	outcome := n.inBackground("handover")
	reached()
	defer release()
	next := n.successor(1)
	n.signal(syscall.SIGTERM)
	expectPhrases(t, outcome(), "exit 1", "called off: lbd is shutting down")
	next.awaitExit()
	expectAlive(t, held)
	eventually.Contains(t, patience, "503", func() string { return n.get("/readyz") })
	expectExit(t, 1, n.args("handover"), "shutting down")
	held.Close()
	if status := n.wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestChangesDuringAHandoverReachTheNewProcess(t *testing.T) {
	t.Parallel()
	n, _ := upgradable(t)
	n.start()
	text, err := os.ReadFile(n.file())
	must(t, err)
	reached, release := stall(t, n.file(), string(text))
	n.signal(syscall.SIGUSR2)
	reached()
	n.successor(1)

	n.backends = append(n.backends, newBackend(t, "d"))
	n.write() // the new process gets the earlier text
	reload, drain := n.inBackground("reload"), n.inBackground("drain", "p/a")
	expectExit(t, 1, n.args("handover"), "another handover is under way")
	release()
	expectPhrases(t, reload(), "exit 0")
	expectPhrases(t, drain(), "exit 0")
	n.wait()
	n.await("a=draining b=ready d=ready c=ready")
}
