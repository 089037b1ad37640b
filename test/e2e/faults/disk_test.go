package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func expectFailure(r *rig.Rig, args []string, words ...string) {
	r.T.Helper()
	output, exitStatus := r.Run(r.Command(args...))
	if exitStatus != 1 || !rig.ContainsAll(output, words...) {
		r.T.Fatalf("lbd %v: exit status %d, want 1 and %q:\n%s", args, exitStatus, words, output)
	}
}

// The log is on the same disk.
func TestFaultsFullDisk(t *testing.T) {
	rig.Parallel(t)
	f := rig.NewFaultRig(t, rig.UsualMode)
	f.Log = filepath.Join(f.Dir, "log")
	backends := []*rig.Backend{f.AddBackend(), f.AddBackend(), f.AddBackend()}
	f.Launch()
	f.MustRun("drain", "web/b3")
	e := f.OpenTraffic()
	expectDrained := func(after string) {
		t.Helper()
		for _, pool := range f.Status().Pools {
			for _, b := range pool.Backends {
				if got, want := strings.Contains(b.Reason, "drain request"), pool.Name == "web" && b.Name == "b3"; got != want {
					t.Errorf("after %s, %s of %s is %s: %s", after, b.Name, pool.Name, b.State, b.Reason)
				}
			}
		}
	}

	free := f.FillDisk()
	log, err := os.OpenFile(f.Log, os.O_WRONLY|os.O_APPEND, 0)
	rig.Check(t, err)
	_, _ = log.WriteString(strings.Repeat("\n", 1<<16)) // It fails at the end of the last page.
	rig.Check(t, log.Close())
	expectFailure(f.Rig, []string{"drain", "pool/b1"}, rig.DiskFull, "nothing has changed", "room")
	expectFailure(f.Rig, []string{"undrain", "web/b3"}, rig.DiskFull, "nothing has changed", "room")
	expectDrained("the refusals")
	f.MustRun("reload")
	backends[1].TurnUnready()
	f.AwaitState(rig.Draining, "b2")
	backends[1].TurnReady()
	e.Streams.Finish(t)

	_ = f.LBD.Stop(os.Kill) // it reports the signal
	f.Restart()
	expectDrained("a restart")
	e.Conns.ExpectAlive(t, "a restart")
	if line := f.Logged("reloaded"); line != "" {
		t.Fatalf("the log had room after all: %s", line)
	}

	// The log cannot name the new process, and the command does.
	e.Streams = f.OpenTraffic().Streams
	_, output, _ := strings.Cut(f.MustRun("handover"), " serves as process ")
	var pid int
	_, err = fmt.Sscan(strings.Replace(output, ";", " ", 1), &pid)
	rig.Check(t, err)
	f.TrackSuccessor(pid)
	expectDrained("a handover")

	free()
	f.MustRun("undrain", "web/b3")
	f.MustRun("reload")
	f.AwaitLog("reloaded")
	f.ExpectRecovery(e)
	f.ExpectNoResets()
}
