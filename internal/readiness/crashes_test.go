package readiness

import (
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
)

func TestRepeatedCrashesWithdrawTheAddressesUntilAProcessLasts(t *testing.T) {
	for crashes, want := range map[int][]bool{crashLimit - 1: {true}, crashLimit: {false, false, true}} {
		synctest.Test(t, func(t *testing.T) {
			var calls []bool
			attract := func(on bool) { calls = append(calls, on) }
			g := New(slog.New(slog.DiscardHandler), true)
			g.SetCrashes(crashes, attract)
			go g.Announce(t.Context(), attract)
			if ready := g.Err() == nil; ready != want[0] || !g.Started() {
				t.Errorf("after %d crashes, the node's error is %v, and Started is %v", crashes, g.Err(), g.Started())
			}
			g.AwaitStable(t.Context())
			synctest.Wait()
			if !slices.Equal(calls, want) || g.Err() != nil {
				t.Errorf("after %d crashes, attract got %v, want %v; the node's error is %v", crashes, calls, want, g.Err())
			}
		})
	}
}
