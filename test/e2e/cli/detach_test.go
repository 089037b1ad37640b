package cli

import (
	"os"
	"syscall"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestDetachLeavesNothing(t *testing.T) {
	rig.InEveryMode(t, func(t *testing.T, m rig.Mode) {
		r := rig.New(t, m)
		r.AddBackend()
		r.SaveConfig()
		// stateDir is for what outlives even a reboot, so it may stay.
		rig.Check(t, os.Mkdir(r.Config.StateDir, 0o750))
		fresh := r.NodeState()

		r.StartLBD()
		held := r.Open(10)
		r.ExpectRefusal(r.Command("detach"), "stop")
		held.ExpectAlive(t, "a refused detach")

		rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
		t.Logf("a stopped lbd leaves %d things in place", len(r.NodeState())-len(fresh))
		r.MustRun("detach")
		r.RemoveServedList()
		r.ExpectNodeState(fresh)
		r.MustRun("detach")
		r.ExpectNodeState(fresh)

		r.StartLBD()
		r.Sample(10)
	})
}
