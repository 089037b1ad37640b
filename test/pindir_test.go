package test

import (
	"syscall"
	"testing"
)

func TestAChangedPinDirNeedsADetach(t *testing.T) {
	r, _ := serving(t, usualMode)
	held, old := r.open(10), r.config.pinDir
	r.config.pinDir += "-moved"
	r.saveConfig()
	r.expectRefusal(r.command("reload"), "node.pinDir", "lbd detach")

	check(t, r.lbd.Stop(syscall.SIGTERM))
	r.expectRefusal(r.command("run"), old, "lbd detach")
	held.expectAlive(t, "a refused start")

	r.mustRun("detach")
	r.config.members = r.config.members[:1]
	r.startLBD()
	if got := r.sample(30); len(got) != 1 {
		t.Errorf("new connections went to %v, want only b1", got)
	}
}
