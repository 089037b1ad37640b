package l4

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestConnectionsSurviveEveryChange(t *testing.T) {
	rig.InEveryMode(t, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m)
		held := r.Open(1000)
		t.Logf("1000 connections: %v", held.Spread())

		// Half of them talk all through a change, and half lie idle.
		survive := func(change string, action func()) {
			t.Helper()
			next := 0
			rig.During(t, action, func() error {
				next++
				return held[next%500].Ping()
			})
			held.ExpectAlive(t, change)
			t.Logf("%d of %[1]d survived %s", len(held), change)
		}

		// These stay open, or least-conn would give b4 every later connection too.
		var added rig.Conns
		survive("a backend added", func() {
			r.AddBackend()
			r.Reload()
			r.AwaitState(rig.Ready, "b4")
			added = r.Open(400)
			if got := added.Spread(); got["b4"] == 0 {
				t.Errorf("b4 was added, yet new connections went to %v", got)
			}
		})
		survive("a backend removed", func() {
			r.Config.Members = slices.Delete(r.Config.Members, 1, 2)
			r.Reload()
			expectNoNewConnections(r, "b2")
		})
		survive("a backend reweighted, by SIGHUP", func() {
			r.Config.Members[0].Weight = 20
			r.SaveConfig()
			rig.Check(t, r.LBD.Signal(syscall.SIGHUP))
			eventually.Succeeds(t, rig.Patience, func() error {
				if r.Backend("b1").EffectiveWeight != 20 {
					return errors.New("b1 still has its old weight")
				}
				return nil
			})
			if got := r.Sample(400); got["b1"] < 240 {
				t.Errorf("b1 has 20 parts of 22, yet new connections went to %v", got)
			}
		})
		survive("a backend unready", func() { expectPromptDrain(r, backends[0]) })
		survive("a reload", r.Reload)

		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			var meanwhile rig.Conns
			survive("lbd "+signal.String(), func() {
				if err := r.LBD.Stop(signal); signal == syscall.SIGTERM && err != nil {
					t.Errorf("lbd ended with %v, want exit status 0", err)
				}
				meanwhile = r.Open(100)
			})
			survive("its restart", func() {
				rig.During(t, r.StartLBD, func() error { return connectAvoiding(r, "b1", "b2") })
				expectNoNewConnections(r, "b1", "b2")
			})
			meanwhile.ExpectAlive(t, "the restart of the lbd that was dead when they opened")
			meanwhile.Close()
		}

		r.ExpectNoResets()
		for name, want := range append(held, added...).Spread() {
			r.AwaitConnections(name, want)
		}
	})
}

// expectPromptDrain turns a backend unready under a stream of new connections.
func expectPromptDrain(r *rig.Rig, b *rig.Backend) {
	r.T.Helper()
	const limit = rig.ProbeInterval + 200*time.Millisecond
	var turned, lastReached time.Time
	rig.During(r.T, func() {
		turned = b.TurnUnready()
		time.Sleep(2 * limit)
	}, func() error {
		started := time.Now()
		c, err := r.Dial()
		if err != nil {
			return err
		}
		if c.Backend == b.Name {
			lastReached = started
		}
		return c.Close()
	})

	if lastReached.IsZero() {
		r.T.Fatalf("no new connection reached %s even while it was ready", b.Name)
	}
	lag := lastReached.Sub(turned)
	r.T.Logf("the last new connection reached %s %v after it turned unready (limit %v)", b.Name, rig.Round(lag), limit)
	if lag > limit {
		r.T.Error("that is too late")
	}
}

func expectNoNewConnections(r *rig.Rig, names ...string) {
	r.T.Helper()
	got := r.Sample(200)
	for _, name := range names {
		if got[name] > 0 {
			r.T.Errorf("%s should get no new connections, yet they went to %v", name, got)
		}
	}
}

// connectAvoiding makes a short connection that none of the backends may get.
func connectAvoiding(r *rig.Rig, names ...string) error {
	c, err := r.Dial()
	if err != nil {
		return err
	}
	defer c.Close()
	if slices.Contains(names, c.Backend) {
		return errors.New("a new connection reached " + c.Backend)
	}
	return nil
}
