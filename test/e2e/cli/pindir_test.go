package cli

import (
	"syscall"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestAChangedPinDirNeedsADetach(t *testing.T) {
	r, _ := rig.Serving(t, rig.UsualMode)
	held, old := r.Open(10), r.Config.PinDir
	r.Config.PinDir += "-moved"
	r.SaveConfig()
	r.ExpectRefusal(r.Command("reload"), "node.pinDir", "lbd detach")

	rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
	r.ExpectRefusal(r.Command("run"), old, "lbd detach")
	held.ExpectAlive(t, "a refused start")

	r.MustRun("detach")
	r.Config.Members = r.Config.Members[:1]
	r.StartLBD()
	if got := r.Sample(30); len(got) != 1 {
		t.Errorf("new connections went to %v, want only b1", got)
	}
}
