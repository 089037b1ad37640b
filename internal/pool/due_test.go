package pool_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

func TestNothingChangesBeforeItIsDue(t *testing.T) {
	effects := func(s pool.Snapshot) (all []pool.Backend) {
		for _, b := range s.Backends {
			all = append(all, pool.Backend{Record: b.Record, EffectiveWeight: b.EffectiveWeight, Expired: b.Expired, Finished: b.Finished})
		}
		return all
	}
	for name, tc := range map[string]struct {
		edit func(*rig)
		// due counts the ticks of a minute that need a decision.
		due int
	}{
		"ready":       {func(*rig) {}, 0},
		"terminating": {func(r *rig) { r.members[0].Listing = pool.ListedTerminating }, 1},
		"slow start":  {func(r *rig) { r.policy.SlowStart = 2 * time.Second }, 10},
		"removed":     {func(r *rig) { r.members[0].Removed = true }, 300},
		"probed":      {func(r *rig) { r.policy.Interval = time.Second }, 300},
	} {
		r, due := newRig(2), 0
		r.policy.Interval = 0
		tc.edit(r)
		r.decide()
		for range time.Minute / pool.Tick {
			before := r.snapshot
			if r.wait(pool.Tick); before.Due(r.now) {
				due++
			} else if !reflect.DeepEqual(effects(before), effects(r.snapshot)) {
				t.Errorf("%s: changed after %v, when it was not due", name, r.now.Sub(epoch))
			}
		}
		if due != tc.due {
			t.Errorf("%s: due at %d ticks, want %d", name, due, tc.due)
		}
	}
}
