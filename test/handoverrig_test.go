package test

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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab/labtest"
)

// l4ClientIP is a client that l7.select leaves to the L4 tier.
const l4ClientIP = "10.0.0.200"

// upgradeRig runs lbd from a path of its own, as a user with only the service's
// capabilities. It serves clientIP at L7, and all others at L4.
type upgradeRig struct {
	*rig
	backends []*backend
	// installed is where lbd was started from, and release a program that it may lead to.
	installed, release, log string
}

func newUpgradeRig(r *rig) *upgradeRig {
	t := r.t
	t.Helper()
	const nobody = 65534
	u := &upgradeRig{
		rig: r, backends: []*backend{r.addBackend(), r.addBackend(), r.addBackend()},
		installed: filepath.Join(r.dir, "lbd"), release: filepath.Join(r.dir, "lbd-release"), log: filepath.Join(r.logs, "lbd"),
	}
	r.client.AddAddress("eth0", l4ClientIP+"/24")
	withL7("select: {sources: [" + clientIP + "/32]}")(&r.config)
	r.config.pinDir = labtest.BPFFS(t)
	r.saveConfig()
	// The user may have no way to the binary where it was built.
	check(t, errors.Join(os.WriteFile(u.release, nil, 0o755), unix.Mount(lbdBinary(), u.release, "", unix.MS_BIND, "")))
	check(t, errors.Join(os.Chmod(filepath.Dir(r.dir), 0o755), os.Chown(r.config.pinDir, nobody, nobody)))
	u.install()

	log, err := os.Create(u.log)
	check(t, err)
	defer log.Close()
	cmd := exec.Command(u.installed, r.command("run").Args[1:]...)
	cmd.Dir, cmd.Stderr = r.dir, log
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential:  &syscall.Credential{Uid: nobody, Gid: nobody},
		AmbientCaps: []uintptr{unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW},
	}
	r.lbd, err = r.node.Start(cmd)
	check(t, err)
	r.showOnFailure("lbd", u.log)
	eventually.Succeeds(t, patience, func() error {
		_, err := r.get("/readyz")
		return err
	})
	r.awaitState(ready, "b1", "b2", "b3")
	return u
}

// install puts the real lbd in place.
func (u *upgradeRig) install() {
	u.t.Helper()
	_ = os.Remove(u.installed)
	check(u.t, os.Symlink(u.release, u.installed))
}

func (u *upgradeRig) installText(text string, mode os.FileMode) {
	u.t.Helper()
	// Another test's fork would hold the file open for writing, which bars running it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(u.t, errors.Join(os.Remove(u.installed), os.WriteFile(u.installed, []byte(text), mode)))
}

// handOver returns the new process, which ends with the test.
func (u *upgradeRig) handOver() *successor {
	u.t.Helper()
	began := time.Now()
	u.mustRun("handover")
	u.t.Logf("the handover took %v", ms(time.Since(began)))
	return u.latestSuccessor()
}

func (u *upgradeRig) expectFailedHandover(want string, flags ...string) {
	u.t.Helper()
	output, exitStatus := u.run(u.command(append([]string{"handover"}, flags...)...))
	if exitStatus == 0 {
		u.latestSuccessor()
	}
	if exitStatus != 1 || !strings.Contains(output, want) || !strings.Contains(output, "the old lbd goes on serving") {
		u.t.Fatalf("lbd handover: exit status %d, want 1 and %q:\n%s", exitStatus, want, output)
	}
}

// successor is a process that the test did not start itself.
type successor struct {
	*os.Process
	pidfd int
}

func (u *upgradeRig) latestSuccessor() *successor {
	u.t.Helper()
	text, err := os.ReadFile(u.log)
	check(u.t, err)
	found := regexp.MustCompile(`msg="handing over".* successor=(\d+)\n`).FindAllSubmatch(text, -1)
	pid, err := strconv.Atoi(string(found[len(found)-1][1]))
	check(u.t, err)
	return u.successorWith(pid)
}

// successorWith has a process that the rig's lbd started end with the test.
func (r *rig) successorWith(pid int) *successor {
	r.t.Helper()
	process, err := os.FindProcess(pid)
	check(r.t, err)
	s := &successor{Process: process}
	s.pidfd, err = unix.PidfdOpen(pid, 0)
	check(r.t, err)
	r.t.Cleanup(func() {
		_ = s.Kill()
		eventually.Succeeds(r.t, patience, s.hasExited)
		unix.Close(s.pidfd)
	})
	return s
}

func (s *successor) hasExited() error {
	if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.pidfd), Events: unix.POLLIN}}, 0); n < 1 {
		return fmt.Errorf("process %d still runs", s.Pid)
	}
	return nil
}

// stallTurn starts a handover, and returns once the old process has stopped writing.
// The new one waits to read its drain requests until it is released.
func (u *upgradeRig) stallTurn() (next *successor, release func()) {
	u.t.Helper()
	path := filepath.Join(u.config.stateDir, "drains.json")
	check(u.t, errors.Join(unix.Mkfifo(path, 0), os.Chmod(path, 0o644), u.lbd.Signal(syscall.SIGUSR2)))
	var pipe *os.File
	eventually.Succeeds(u.t, patience, func() (err error) {
		pipe, err = os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
		return err
	})
	check(u.t, os.Remove(path))
	return u.latestSuccessor(), func() {
		_, err := pipe.WriteString(`{"version": 1}`)
		check(u.t, errors.Join(err, pipe.Close()))
	}
}

// program returns the id of the XDP program on the node's interface.
func (u *upgradeRig) program() (id uint32) {
	u.t.Helper()
	check(u.t, u.node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err == nil {
			id = eth0.Attrs().Xdp.ProgId
		}
		return err
	}))
	return id
}

// underLoad runs action amid POSTs that nobody may send twice, and calls to /readyz.
// They come at both tiers and from the node itself, by both protocols, on kept and on
// fresh connections. It fails if any does.
func (u *upgradeRig) underLoad(action func()) {
	u.t.Helper()
	var requests []func() error
	for _, from := range []string{clientIP, l4ClientIP, nodeIP} {
		for _, kind := range []struct{ http1, fresh bool }{{true, true}, {true, false}, {false, false}} {
			requests = append(requests, u.poster(from, kind.http1, kind.fresh))
		}
	}
	requests = append(requests, func() error {
		_, err := u.get("/readyz")
		return err
	})

	stopped, stop := context.WithCancel(u.t.Context())
	workers, ctx := errgroup.WithContext(stopped)
	counts := make([]atomic.Int64, len(requests))
	defer func() {
		stop()
		check(u.t, workers.Wait())
		var total int64
		for i := range counts {
			total += counts[i].Load()
		}
		u.t.Logf("%d requests, of which none failed", total)
	}()
	for i, request := range requests {
		workers.Go(func() error {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if err := request(); err != nil {
					return fmt.Errorf("caller %d: %w", i, err)
				}
				counts[i].Add(1)
			}
			return nil
		})
	}
	awaitRounds := func() {
		for i := range counts {
			for goal := counts[i].Load() + 3; counts[i].Load() < goal && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
		}
	}
	awaitRounds()
	action()
	awaitRounds()
}

func (u *upgradeRig) poster(from string, http1, fresh bool) func() error {
	host := u.client
	if from == nodeIP {
		host = u.node
	}
	transport := &http.Transport{Protocols: new(http.Protocols), DisableKeepAlives: fresh}
	transport.Protocols.SetHTTP1(http1)
	transport.Protocols.SetUnencryptedHTTP2(!http1)
	transport.DialContext = func(ctx context.Context, network, address string) (conn net.Conn, _ error) {
		dialer := net.Dialer{Timeout: replyTimeout, LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
		err := host.Do(func() (err error) {
			conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	u.t.Cleanup(transport.CloseIdleConnections)
	client := &http.Client{Transport: transport, Timeout: replyTimeout}
	return func() error {
		const body = "a body"
		// Go sends a POST again only if it knows that the first was not processed.
		response, err := client.Post("http://"+net.JoinHostPort(vip, webPort), "text/plain", strings.NewReader(body))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		echoed, err := io.ReadAll(response.Body)
		atL7 := response.Header.Get(clientHeader) != ""
		if err != nil || string(echoed) != body || atL7 != (from == clientIP) {
			return errors.Join(fmt.Errorf("%s got %s and %q; at L7: %v", from, response.Status, echoed, atL7), err)
		}
		return nil
	}
}

// openStreams returns requests that stay open, as watches do: two in each tier.
// hangUp closes the connections of those at L7.
func (u *upgradeRig) openStreams() (atL4, atL7 streams, hangUp func()) {
	u.t.Helper()
	var conns []*webConn
	for i, http1 := range []bool{false, true} {
		conns = append(conns, u.connect(caller{http1: http1, from: clientIP}))
		atL4 = append(atL4, u.connect(caller{http1: http1, from: l4ClientIP}).openStream(u.t))
		atL7 = append(atL7, conns[i].openStream(u.t))
	}
	return atL4, atL7, func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}
