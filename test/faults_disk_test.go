package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/objects"
)

const diskFull = "no space left on device"

// fillDisk shrinks the rig's own tmpfs, which holds stateDir, and takes what is left of it.
func (r *rig) fillDisk() (free func()) {
	r.t.Helper()
	check(r.t, unix.Mount("", r.dir, "", unix.MS_REMOUNT, "size=1m"))
	ballast := filepath.Join(r.dir, "ballast")
	file, err := os.Create(ballast)
	check(r.t, err)
	defer file.Close()
	eventually.Succeeds(r.t, patience, func() error {
		if _, err := file.Write(make([]byte, 2<<20)); !errors.Is(err, syscall.ENOSPC) {
			return errors.Join(errors.New("the disk took all the ballast"), err)
		}
		// A save that is under way gives the old file's room back.
		drafts, err := filepath.Glob(filepath.Join(r.config.stateDir, "*.new"))
		var disk unix.Statfs_t
		if err = errors.Join(err, unix.Statfs(r.dir, &disk)); err == nil && (len(drafts) > 0 || disk.Bfree > 0) {
			err = errors.New("the disk is not full yet")
		}
		return err
	})
	return func() { check(r.t, os.Remove(ballast)) }
}

func (r *rig) expectFailure(args []string, words ...string) {
	r.t.Helper()
	output, exitStatus := r.run(r.command(args...))
	if exitStatus != 1 || !holdsAll(output, words...) {
		r.t.Fatalf("lbd %v: exit status %d, want 1 and %q:\n%s", args, exitStatus, words, output)
	}
}

// The log is on the same disk.
func TestFaultsFullDisk(t *testing.T) {
	t.Parallel()
	f := newFaultRig(t, usualMode)
	f.log = filepath.Join(f.dir, "log")
	backends := []*backend{f.addBackend(), f.addBackend(), f.addBackend()}
	f.launch()
	f.mustRun("drain", "web/b3")
	e := f.establish()
	expectDrained := func(after string) {
		t.Helper()
		for _, pool := range f.status().Pools {
			for _, b := range pool.Backends {
				if got, want := strings.Contains(b.Reason, "drain request"), pool.Name == "web" && b.Name == "b3"; got != want {
					t.Errorf("after %s, %s of %s is %s: %s", after, b.Name, pool.Name, b.State, b.Reason)
				}
			}
		}
	}

	free := f.fillDisk()
	log, err := os.OpenFile(f.log, os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	_, _ = log.WriteString(strings.Repeat("\n", 1<<16)) // It fails at the end of the last page.
	check(t, log.Close())
	f.expectFailure([]string{"drain", "pool/b1"}, diskFull, "nothing has changed", "room")
	f.expectFailure([]string{"undrain", "web/b3"}, diskFull, "nothing has changed", "room")
	expectDrained("the refusals")
	f.mustRun("reload")
	backends[1].turnUnready()
	f.awaitState(draining, "b2")
	backends[1].turnReady()
	e.streams.finish(t)

	_ = f.lbd.Stop(os.Kill) // it reports the signal
	f.restart()
	expectDrained("a restart")
	e.conns.expectAlive(t, "a restart")
	if line := f.logged("reloaded"); line != "" {
		t.Fatalf("the log had room after all: %s", line)
	}

	// The log cannot name the new process, and the command does.
	e.streams = f.establish().streams
	_, output, _ := strings.Cut(f.mustRun("handover"), " serves as process ")
	var pid int
	_, err = fmt.Sscan(strings.Replace(output, ";", " ", 1), &pid)
	check(t, err)
	f.successorWith(pid)
	expectDrained("a handover")

	free()
	f.mustRun("undrain", "web/b3")
	f.mustRun("reload")
	f.awaitLog("reloaded")
	f.expectRecovery(e)
	f.expectNoResets()
}

func TestFaultsFullDiskUnderKubernetes(t *testing.T) {
	t.Parallel()
	g := newIngressRig(t)
	g.namespace = "default"
	f := &faultRig{g.rig, g.log}
	stored := func(file, word string) error {
		if text, err := os.ReadFile(filepath.Join(g.config.stateDir, file)); !strings.Contains(string(text), word) {
			return errors.Join(fmt.Errorf("%s lacks %q", file, word), err)
		}
		return nil
	}
	g.addServices("first", "second", "found")
	g.put(objects.Ingress("first", nil, objects.Whole("first.test", "first")))
	g.config.body += "  - {name: found, endpoints: {namespace: default, service: found, port: http}}\n"
	g.reload()
	g.await("http://first.test", "first")
	eventually.Succeeds(t, patience, func() error {
		return errors.Join(stored("ingresses.json", g.pod("first").ip), stored("kubernetes.json", g.pod("found").ip))
	})

	free := g.fillDisk()
	g.amidLoad(func() {
		g.put(objects.Ingress("second", nil, objects.Whole("second.test", "second")))
		g.setEndpoints("found", g.endpoint("later"))
		g.await("http://second.test", "second")
		g.awaitState(ready, "later")
		f.awaitLog("cannot save the Ingresses", diskFull)
		f.awaitLog("cannot save what the Kubernetes API said", diskFull)
		check(t, errors.Join(stored("ingresses.json", "first.test"), stored("kubernetes.json", g.pod("found").ip)))
		f.expectNodeReady()
		// The new process would begin with routes that are out of date.
		(&upgradeRig{rig: g.rig, log: g.log}).expectFailedHandover("make room in node.stateDir")

		free()
		f.awaitLog("the Ingresses are saved again")
		f.awaitLog("what the Kubernetes API said is saved again")
		check(t, errors.Join(stored("ingresses.json", "second.test"), stored("kubernetes.json", g.pod("later").ip)))
	}, "http://first.test")
}
