package test

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

func TestConnectionsSurviveEveryChange(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		r, backends := serving(t, m)
		held := r.open(1000)
		t.Logf("1000 connections: %v", held.spread())

		// Half of them talk all through a change, and half lie idle.
		survive := func(change string, action func()) {
			t.Helper()
			next := 0
			during(t, action, func() error {
				next++
				return held[next%500].ping()
			})
			held.expectAlive(t, change)
			t.Logf("%d of %[1]d survived %s", len(held), change)
		}

		// These stay open, or least-conn would give b4 every later connection too.
		var added conns
		survive("a backend added", func() {
			r.addBackend()
			r.reload()
			r.awaitState(ready, "b4")
			added = r.open(400)
			if got := added.spread(); got["b4"] == 0 {
				t.Errorf("b4 was added, yet new connections went to %v", got)
			}
		})
		survive("a backend removed", func() {
			r.config.members = slices.Delete(r.config.members, 1, 2)
			r.reload()
			r.expectNoNewConnections("b2")
		})
		survive("a backend reweighted, by SIGHUP", func() {
			r.config.members[0].weight = 20
			r.saveConfig()
			check(t, r.lbd.Signal(syscall.SIGHUP))
			eventually.Succeeds(t, patience, func() error {
				if r.backend("b1").EffectiveWeight != 20 {
					return errors.New("b1 still has its old weight")
				}
				return nil
			})
			if got := r.sample(400); got["b1"] < 240 {
				t.Errorf("b1 has 20 parts of 22, yet new connections went to %v", got)
			}
		})
		survive("a backend unready", func() { r.expectPromptDrain(backends[0]) })
		survive("a reload", r.reload)

		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			var meanwhile conns
			survive("lbd "+signal.String(), func() {
				if err := r.lbd.Stop(signal); signal == syscall.SIGTERM && err != nil {
					t.Errorf("lbd ended with %v, want exit status 0", err)
				}
				meanwhile = r.open(100)
			})
			survive("its restart", func() {
				during(t, r.startLBD, func() error { return r.connectAvoiding("b1", "b2") })
				r.expectNoNewConnections("b1", "b2")
			})
			meanwhile.expectAlive(t, "the restart of the lbd that was dead when they opened")
			meanwhile.close()
		}

		r.expectNoResets()
		for name, want := range append(held, added...).spread() {
			r.awaitConnections(name, want)
		}
	})
}

// expectPromptDrain turns a backend unready under a stream of new connections.
func (r *rig) expectPromptDrain(b *backend) {
	r.t.Helper()
	const limit = probeInterval + 200*time.Millisecond
	var turned, lastReached time.Time
	during(r.t, func() {
		turned = b.turnUnready()
		time.Sleep(2 * limit)
	}, func() error {
		started := time.Now()
		c, err := r.dial()
		if err != nil {
			return err
		}
		if c.backend == b.name {
			lastReached = started
		}
		return c.Close()
	})

	if lastReached.IsZero() {
		r.t.Fatalf("no new connection reached %s even while it was ready", b.name)
	}
	lag := lastReached.Sub(turned)
	r.t.Logf("the last new connection reached %s %v after it turned unready (limit %v)", b.name, ms(lag), limit)
	if lag > limit {
		r.t.Error("that is too late")
	}
}

func (r *rig) expectNoNewConnections(names ...string) {
	r.t.Helper()
	got := r.sample(200)
	for _, name := range names {
		if got[name] > 0 {
			r.t.Errorf("%s should get no new connections, yet they went to %v", name, got)
		}
	}
}

// connectAvoiding makes a short connection that none of the backends may get.
func (r *rig) connectAvoiding(names ...string) error {
	c, err := r.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	if slices.Contains(names, c.backend) {
		return errors.New("a new connection reached " + c.backend)
	}
	return nil
}
