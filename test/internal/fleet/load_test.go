package fleet

import (
	"math"
	"testing"
)

func TestSkewAndTheFewestMoves(t *testing.T) {
	for _, c := range []struct {
		load  Load
		skew  float64
		moves int
	}{
		{Load{0, 0, 0}, 1, 0},
		{Load{33, 33, 24}, 1.1, 0},
		{Load{34, 28, 28}, 34.0 / 30, 1},
		{Load{45, 45, 0}, 1.5, 24},
		{Load{54, 36, 0}, 1.8, 24},
		{Load{90, 0, 0}, 3, 57},
		{Load{2, 1, 1}, 1.5, 0},
	} {
		if skew, moves := c.load.Skew(), c.load.FewestMoves(); math.Abs(skew-c.skew) > 1e-9 || moves != c.moves {
			t.Errorf("%v has skew %v and needs %d moves, want %v and %d", c.load, skew, moves, c.skew, c.moves)
		}
	}
	if load := (Load{33, 33, 24}); load.Skew() > Even {
		t.Errorf("rounding puts %v over the limit", load)
	}
}
