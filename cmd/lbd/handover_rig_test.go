package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// upgradable returns a node that starts from a path of its own, with env added to its
// environment. It has the backends a and b, and c in the pool next.
func upgradable(t *testing.T, env ...string) (n *node, c *backend) {
	n, c = newNode(t, newBackend(t, "a"), newBackend(t, "b")), newBackend(t, "c")
	n.extra = fmt.Sprintf("  - {name: next, backends: [{name: c, address: %q}], health: {path: /readyz, interval: 100ms, timeout: 1m, downAfter: 2m}}\n", c.address)
	n.write()
	n.installLBD()
	n.launch = func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args[0], cmd.Env = n.binary(), n.binary(), append(cmd.Env, env...)
		// Successors are in the group too. Its number stays taken while any member lives.
		cmd.SysProcAttr.Setpgid = true
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	}
	return n, c
}

func (n *node) binary() string { return filepath.Join(n.dir, "lbd") }

func (n *node) installLBD() {
	n.t.Helper()
	self, err := os.Executable()
	must(n.t, err)
	_ = os.Remove(n.binary())
	must(n.t, os.Symlink(self, n.binary()))
}

func (n *node) install(content string, mode os.FileMode) {
	n.t.Helper()
	// Another test's fork would hold the file open for writing, which bars running it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(n.t, errors.Join(os.Remove(n.binary()), os.WriteFile(n.binary(), []byte(content), mode)))
}

// successor waits for the log to name the process of the given attempt, counted from 1.
func (n *node) successor(attempt int) *generation {
	n.t.Helper()
	var found [][]string
	eventually.Contains(n.t, patience, "found", func() string {
		if found = regexp.MustCompile(`msg="handing over".* successor=(\d+)\n`).FindAllStringSubmatch(n.log(), -1); len(found) >= attempt {
			return "found"
		}
		return "too few handovers"
	})
	pid, _ := strconv.Atoi(found[attempt-1][1])
	return follow(n.t, pid)
}

// handOver runs the command, and returns the process that serves then.
func (n *node) handOver() *generation {
	n.t.Helper()
	output := expectExit(n.t, 0, n.args("handover"), n.binary()+" serves as process ")
	pid, err := strconv.Atoi(regexp.MustCompile(`process (\d+);`).FindStringSubmatch(output)[1])
	must(n.t, err)
	return follow(n.t, pid)
}

// generation is a process that need not be the test's child. It is killed when the test ends.
type generation struct {
	t          *testing.T
	pid, pidfd int
}

func follow(t *testing.T, pid int) *generation {
	t.Helper()
	pidfd, err := unix.PidfdOpen(pid, 0)
	must(t, err)
	g := &generation{t, pid, pidfd}
	t.Cleanup(func() {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
		g.awaitExit()
		unix.Close(pidfd)
	})
	return g
}

func (g *generation) signal(s syscall.Signal) {
	g.t.Helper()
	must(g.t, unix.PidfdSendSignal(g.pidfd, s, nil, 0))
}

func (g *generation) state() string {
	if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(g.pidfd), Events: unix.POLLIN}}, 0); n > 0 {
		return "exited"
	}
	return "running"
}

func (g *generation) awaitExit() {
	g.t.Helper()
	eventually.Contains(g.t, patience, "exited", g.state)
}

// stall turns a file into a pipe, so that whoever reads it next waits. The first
// function returns once someone does, and the second lets them go on.
func stall(t *testing.T, path, content string) (reached, release func()) {
	t.Helper()
	_ = os.Remove(path)
	must(t, unix.Mkfifo(path, 0o600))
	var pipe *os.File
	reached = func() {
		t.Helper()
		eventually.Contains(t, patience, "<nil>", func() string {
			var err error
			pipe, err = os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
			return fmt.Sprint(err)
		})
		must(t, errors.Join(os.Remove(path), os.WriteFile(path, []byte(content), 0o600)))
	}
	return reached, func() {
		_, _ = pipe.WriteString(content) // the reader may have been killed
		pipe.Close()
	}
}

// stallTurn holds a new process up just after the old one has stopped writing.
func (n *node) stallTurn() (reached, release func()) {
	return stall(n.t, filepath.Join(n.stateDir, "drains.json"), `{"version": 1}`)
}

// inBackground starts an lbd command. The function that it returns gives its exit status and output.
func (n *node) inBackground(args ...string) func() string {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	n.t.Cleanup(cancel)
	var output strings.Builder
	cmd := command(ctx, n.args(args...)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	must(n.t, cmd.Start())
	return func() string {
		_ = cmd.Wait()
		return fmt.Sprintf("exit %d: %s", cmd.ProcessState.ExitCode(), &output)
	}
}

// underLoad runs action amid POSTs that nobody may send twice, on kept and on fresh
// connections, and amid calls to /readyz. It fails if any of them does.
func (n *node) underLoad(action func()) {
	n.t.Helper()
	var (
		workers sync.WaitGroup
		rounds  [3]atomic.Int64
		stop    atomic.Bool
	)
	defer workers.Wait()
	defer stop.Store(true)
	for i, target := range []struct {
		method, url string
		fresh       bool
	}{{"POST", n.listen, false}, {"POST", n.listen, true}, {"GET", n.metrics + "/readyz", true}} {
		client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: target.fresh}}
		workers.Go(func() {
			defer client.CloseIdleConnections()
			for ; !stop.Load(); time.Sleep(2 * time.Millisecond) {
				if err := fetch(client, target.method, "http://"+target.url); err != nil {
					n.t.Error(err)
					stop.Store(true)
				}
				rounds[i].Add(1)
			}
		})
	}
	awaitRounds := func() {
		for i := range rounds {
			for goal := rounds[i].Load() + 3; rounds[i].Load() < goal && !stop.Load(); {
				time.Sleep(time.Millisecond)
			}
		}
	}
	awaitRounds()
	action()
	awaitRounds()
}

func fetch(client *http.Client, method, url string) error {
	request, _ := http.NewRequest(method, url, io.NopCloser(strings.NewReader("once")))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s", method, url, response.Status)
	}
	return err
}

// fakeSystemd keeps what comes to a NOTIFY_SOCKET.
type fakeSystemd struct {
	t   *testing.T
	env string

	mu sync.Mutex
	// heard has a line for each message: the sender, and the assignments.
	heard []string
}

func newFakeSystemd(t *testing.T) *fakeSystemd {
	name := fmt.Sprintf("@lbd-test-%d-%s", os.Getpid(), reserveAddress(t))
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name})
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	raw, err := conn.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1)) }))

	s := &fakeSystemd{t: t, env: "NOTIFY_SOCKET=" + name}
	go func() {
		text, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(unix.SizeofUcred))
		for {
			n, controlLen, _, _, err := conn.ReadMsgUnix(text, control)
			if err != nil {
				return
			}
			messages, _ := unix.ParseSocketControlMessage(control[:controlLen])
			sender, _ := unix.ParseUnixCredentials(&messages[0])
			s.mu.Lock()
			s.heard = append(s.heard, fmt.Sprintf("%d: %s\n", sender.Pid, strings.ReplaceAll(string(text[:n]), "\n", " ")))
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *fakeSystemd) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.heard, "")
}

// awaitFeeds waits for a process to feed the watchdog three more times.
func (s *fakeSystemd) awaitFeeds(pid int) {
	s.t.Helper()
	feed := fmt.Sprintf("%d: WATCHDOG=1\n", pid)
	goal := strings.Count(s.text(), feed) + 3
	eventually.Contains(s.t, patience, "fed: true", func() string { return fmt.Sprint("fed: ", strings.Count(s.text(), feed) >= goal) })
}
