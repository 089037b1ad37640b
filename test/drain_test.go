package test

import (
	"testing"
	"time"
)

func TestDrainTimeoutResetsWhatIsLeft(t *testing.T) {
	t.Parallel()
	const drainTimeout = 5 * time.Second
	// Each cause returns the moment before which lbd cannot have known of it.
	for cause, drain := range map[string]func(*rig, *backend) time.Time{
		"unready": func(_ *rig, b *backend) time.Time { return b.turnUnready() },
		"removed": func(r *rig, _ *backend) time.Time {
			began := time.Now()
			r.config.members = r.config.members[1:]
			r.reload()
			return began
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r, backends := serving(t, usualMode, withPoolKey("drainTimeout", drainTimeout))
			victims, others := r.open(150).split(t, "b1")

			began := drain(r, backends[0])
			r.awaitState(draining, "b1")
			victims.expectAlive(t, "their backend began to drain")

			first, last := victims.awaitResets(t, began)
			t.Logf("%d connections were reset from %v to %v into the drain", len(victims), ms(first), ms(last))
			if latest := drainTimeout + probeInterval + 2*time.Second; first < drainTimeout || last > latest {
				t.Errorf("want from %v to %v", drainTimeout, latest)
			}
			others.expectAlive(t, "another backend's drain timed out")
			if got := r.status().Resets["drain_timeout"]; got != uint64(len(victims)) {
				t.Errorf("lbd counts %d resets, want %d", got, len(victims))
			}
		})
	}
}

func TestBackendThatRecoversKeepsItsConnections(t *testing.T) {
	t.Parallel()
	const drainTimeout = 5 * time.Second
	r, backends := serving(t, usualMode, withPoolKey("drainTimeout", drainTimeout))
	held := r.open(150)

	began := backends[0].turnUnready()
	r.awaitState(draining, "b1")
	backends[0].turnReady()
	r.awaitState(ready, "b1")
	time.Sleep(time.Until(began.Add(drainTimeout + 2*time.Second)))
	held.expectAlive(t, "a drain that was called off")
}

func TestSlowStartRampsUpABackendsShare(t *testing.T) {
	t.Parallel()
	const (
		slowStart = 6 * time.Second
		samples   = 600
		fair      = samples / 3
	)
	r, backends := serving(t, usualMode, withPoolKey("slowStart", slowStart))
	backends[0].turnUnready()
	r.awaitState(draining, "b1")
	time.Sleep(slowStart) // The others are now past any slow start of their own.
	backends[0].turnReady()
	r.awaitState(ready, "b1")
	returned := time.Now()

	early := r.sample(samples)["b1"]
	t.Logf("b1 took %d of %d connections in its first %v", early, samples, ms(time.Since(returned)))
	time.Sleep(time.Until(returned.Add(slowStart + time.Second)))
	late := r.sample(samples)["b1"]
	t.Logf("b1 took %d of %d connections after slowStart", late, samples)

	// A fair share has a standard deviation of 12.
	if early > fair/2 || late < fair-60 || late > fair+60 {
		t.Errorf("want at most %d, and then about %d", fair/2, fair)
	}
}
