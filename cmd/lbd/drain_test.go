package main

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

// follower is a command that is still running, with both its outputs.
type follower struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines *bufio.Reader
}

func (n *node) follow(args ...string) *follower {
	n.t.Helper()
	cmd := command(n.t.Context(), n.args(args...)...)
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		n.t.Fatal(err)
	}
	limit := time.AfterFunc(2*patience, func() { _ = cmd.Process.Kill() })
	n.t.Cleanup(func() { limit.Stop(); _ = cmd.Wait() })
	return &follower{n.t, cmd, bufio.NewReader(out)}
}

// await reads up to a line that contains want.
func (f *follower) await(want string) {
	f.t.Helper()
	var seen strings.Builder
	for {
		line, err := f.lines.ReadString('\n')
		if seen.WriteString(line); strings.Contains(line, want) {
			return
		}
		if err != nil {
			f.t.Fatalf("the command ended without %q:\n%s", want, &seen)
		}
	}
}

func (f *follower) expectEnd(status int, phrases ...string) {
	f.t.Helper()
	rest, _ := io.ReadAll(f.lines)
	_ = f.cmd.Wait()
	if got := f.cmd.ProcessState.ExitCode(); got != status {
		f.t.Errorf("exit status %d, want %d:\n%s", got, status, rest)
	}
	expectPhrases(f.t, string(rest), phrases...)
}

func TestDrainAndUndrain(t *testing.T) {
	t.Parallel()
	a := newBackend(t, "a")
	n := newNode(t, a, newBackend(t, "b")).start()
	n.await("a=ready b=ready")
	clients := []*client{n.dial("a", "b"), n.dial("a", "b")}

	expectExit(t, 0, n.args("drain", "p/a"), "p/a is draining: 1 connection left; reset in ")
	expectExit(t, 0, n.args("drain", "p/"+a.address), "p/"+a.address+" is draining: 1 connection left")
	n.dial("b")
	expectAlive(t, clients...)
	expectExit(t, 0, n.args("status", "--json"), `"drainRequested": true`)
	expectExit(t, exitFailed, n.args("drain", "p/b"), "--force")
	expectExit(t, 0, n.args("drain", "p/b", "--force"), "p/b is draining: 2 connections left")
	expectExit(t, 0, n.args("undrain", "p/b"), "p/b is ready")

	a.set("[-]etcd failed")
	n.await("a=draining b=ready")
	eventually.Contains(t, patience, "p/a has no drain request, but is draining: /readyz 500 (etcd)", func() string {
		expectExit(t, 0, n.args("drain", "p/a"))
		return expectExit(t, 0, n.args("undrain", "p/a"))
	})
}

func TestDrainRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"), newBackend(t, "b")).start()
	n.await("a=ready b=ready")
	for _, verb := range []string{"drain", "undrain"} {
		expectExit(t, exitFailed, n.args(verb, "q/a"), `"q"`)
		expectExit(t, exitFailed, n.args(verb, "p/c"), `"c"`)
		expectExit(t, exitFailed, n.args(verb, "p/a", "--cluster"), "lease")
	}
	n.await("a=ready b=ready")
}

func TestDrainWaitEndsWhenNothingIsLeft(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a")).start()
	first, second := n.dial("a"), n.dial("a")
	wait := n.follow("drain", "p/a", "--wait", "--force")
	wait.await("p/a is draining: 2 connections left; reset in ")
	first.Close()
	wait.await("1 connection left")
	expectAlive(t, second)
	second.Close()
	wait.expectEnd(0, "p/a is drained, after ")
}

func TestDrainWaitCountsRequestsAndWatches(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"))
	n.setL7("")
	s := n.start().connect(nil)
	for _, path := range []string{"/stream", "/stream?x", "/api/v1/pods?watch=true"} {
		resp, err := s.request(path)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
	}
	expectExit(t, 0, n.args("status"), "watch skew 1.00", "WATCHES")
	wait := n.follow("drain", "p/a", "--wait", "--force")
	wait.await("1 connection, 2 requests, 1 watch left")
	s.Close()
	wait.expectEnd(0, "p/a is drained")
}

func TestDrainWaitFailsUnlessTheBackendIsEmpty(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a")).start()
	held := n.dial("a")

	wait := n.follow("drain", "p/a", "--wait", "--force")
	wait.await("1 connection left")
	_ = wait.cmd.Process.Signal(syscall.SIGINT)
	wait.expectEnd(exitFailed, "p/a goes on draining until `lbd undrain p/a`")
	n.await("a=draining")

	wait = n.follow("drain", "p/a", "--wait", "--force")
	wait.await("1 connection left")
	expectExit(t, 0, n.args("undrain", "p/a"))
	wait.expectEnd(exitFailed, "the drain request was withdrawn; p/a is ready, with 1 connection left")
	expectAlive(t, held)
}

func TestDrainWaitSpansARestart(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a")).start()
	n.dial("a")
	wait := n.follow("drain", "p/a", "--wait", "--force")
	wait.await("1 connection left")
	n.signal(syscall.SIGKILL)
	n.wait()
	wait.await("waiting for it to come back")
	n.start()
	wait.expectEnd(0, "p/a is drained")
}
