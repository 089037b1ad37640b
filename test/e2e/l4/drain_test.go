package l4

import (
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestDrainTimeoutResetsWhatIsLeft(t *testing.T) {
	rig.Parallel(t)
	const drainTimeout = 5 * time.Second
	// Each cause returns the moment before which lbd cannot have known of it.
	for cause, drain := range map[string]func(*rig.Rig, *rig.Backend) time.Time{
		"unready": func(_ *rig.Rig, b *rig.Backend) time.Time { return b.TurnUnready() },
		"removed": func(r *rig.Rig, _ *rig.Backend) time.Time {
			began := time.Now()
			r.Config.Members = r.Config.Members[1:]
			r.Reload()
			return began
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r, backends := rig.Serving(t, rig.UsualMode, rig.WithPoolKey("drainTimeout", drainTimeout))
			victims, others := r.Open(150).Split(t, "b1")

			began := drain(r, backends[0])
			r.AwaitState(rig.Draining, "b1")
			victims.ExpectAlive(t, "their backend began to drain")

			first, last := victims.AwaitResets(t, began)
			t.Logf("%d connections were reset from %v to %v into the drain", len(victims), rig.Round(first), rig.Round(last))
			if latest := drainTimeout + rig.ProbeInterval + 2*time.Second; first < drainTimeout || last > latest {
				t.Errorf("want from %v to %v", drainTimeout, latest)
			}
			others.ExpectAlive(t, "another backend's drain timed out")
			if got := r.Status().Resets["drain_timeout"]; got != uint64(len(victims)) {
				t.Errorf("lbd counts %d resets, want %d", got, len(victims))
			}
		})
	}
}

func TestBackendThatRecoversKeepsItsConnections(t *testing.T) {
	rig.Parallel(t)
	const drainTimeout = 5 * time.Second
	r, backends := rig.Serving(t, rig.UsualMode, rig.WithPoolKey("drainTimeout", drainTimeout))
	held := r.Open(150)

	began := backends[0].TurnUnready()
	r.AwaitState(rig.Draining, "b1")
	backends[0].TurnReady()
	r.AwaitState(rig.Ready, "b1")
	time.Sleep(time.Until(began.Add(drainTimeout + 2*time.Second)))
	held.ExpectAlive(t, "a drain that was called off")
}

func TestSlowStartRampsUpABackendsShare(t *testing.T) {
	rig.Parallel(t)
	const (
		slowStart = 6 * time.Second
		samples   = 600
		fair      = samples / 3
	)
	r, backends := rig.Serving(t, rig.UsualMode, rig.WithPoolKey("slowStart", slowStart))
	backends[0].TurnUnready()
	r.AwaitState(rig.Draining, "b1")
	time.Sleep(slowStart) // The others are now past any slow start of their own.
	backends[0].TurnReady()
	r.AwaitState(rig.Ready, "b1")
	returned := time.Now()

	early := r.Sample(samples)["b1"]
	t.Logf("b1 took %d of %d connections in its first %v", early, samples, rig.Round(time.Since(returned)))
	time.Sleep(time.Until(returned.Add(slowStart + time.Second)))
	late := r.Sample(samples)["b1"]
	t.Logf("b1 took %d of %d connections after slowStart", late, samples)

	// A fair share has a standard deviation of 12.
	if early > fair/2 || late < fair-60 || late > fair+60 {
		t.Errorf("want at most %d, and then about %d", fair/2, fair)
	}
}
