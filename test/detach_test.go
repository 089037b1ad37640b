package test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// forgetServed removes the list of served addresses, which a detach must keep.
func (r *rig) forgetServed() {
	r.t.Helper()
	check(r.t, os.Remove(filepath.Join(r.config.stateDir, "served.json")))
}

func TestDetachLeavesNothing(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m)
		r.addBackend()
		r.saveConfig()
		// stateDir is for what outlives even a reboot, so it may stay.
		check(t, os.Mkdir(r.config.stateDir, 0o750))
		fresh := r.footprint()

		r.startLBD()
		held := r.open(10)
		r.expectRefusal(r.command("detach"), "stop")
		held.expectAlive(t, "a refused detach")

		check(t, r.lbd.Stop(syscall.SIGTERM))
		t.Logf("a stopped lbd leaves %d things in place", len(r.footprint())-len(fresh))
		r.mustRun("detach")
		r.forgetServed()
		r.expectFootprint(fresh)
		r.mustRun("detach")
		r.expectFootprint(fresh)

		r.startLBD()
		r.sample(10)
	})
}
