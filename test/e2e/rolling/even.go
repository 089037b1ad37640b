package rolling

import (
	"fmt"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/rig"
)

// The conditions under which the load must be even again after a roll.
const (
	rollClients = 90
	// leastRollRate is in requests a second, as the servers count them.
	leastRollRate   = 200
	offeredRollRate = 225

	// requestWindow is that of lbd_pool_skew_ratio{measure="requests"}.
	requestWindow = 10 * time.Second
	// quietPeriod is how long nothing may move before a rebalance counts as finished. It is twice the age at
	// which a watch may move again.
	quietPeriod = 10 * time.Second
)

// spread is the servers' count of something that lbd can move, such as watches or clients.
type spread interface {
	// at is the load at a time that has passed.
	at(time.Time) fleet.Load
	movesSince(time.Time) int
}

// expectRebalance waits until the load is even, within a limit from the last server's return, and then
// until the moves stop. It returns the number of moves.
func expectRebalance(t *testing.T, what string, s spread, returned time.Time, limit time.Duration) int {
	t.Helper()
	isEven := func(at time.Time) error {
		if load := s.at(at); load.Total() != rollClients || load.Skew() > fleet.Even {
			return fmt.Errorf("the %s are at %v, skew %.2f", what, load, load.Skew())
		}
		return nil
	}
	// A count taken while some are on their way would understate the fewest moves.
	before := s.at(returned)
	for at := returned; before.Total() != rollClients && returned.Sub(at) < rig.Patience; before = s.at(at) {
		at = at.Add(-100 * time.Millisecond)
	}
	took := awaitEven(t, returned, limit, isEven)

	fewest, moves := before.FewestMoves(), 0
	if fewest == 0 {
		t.Fatalf("the %s were at %v when the last server returned, which proves nothing", what, before)
	}
	for last := returned.Add(took); time.Since(last) < quietPeriod; time.Sleep(100 * time.Millisecond) {
		if n := s.movesSince(returned); n != moves {
			if moves > 0 {
				last = time.Now()
			}
			moves = n
		}
		if 2*moves > 3*fewest {
			t.Fatalf("%d moves took the %s from %v to %v; %d would do, and half as many again are allowed",
				moves, what, before, s.at(time.Now()), fewest)
		}
	}
	now := time.Now()
	rig.Check(t, isEven(now))
	t.Logf("the %s were even %v after the last return, and went from %v to %v in %d moves; the fewest possible is %d",
		what, rig.Round(took), before, s.at(now), moves, fewest)
	return moves
}

// awaitEven returns how long after a time isEven first held. It
// judges by the servers' own times, so it may be called late.
func awaitEven(t *testing.T, from time.Time, limit time.Duration, isEven func(time.Time) error) time.Duration {
	t.Helper()
	const step = 250 * time.Millisecond
	var err error
	for after := time.Duration(0); after <= limit; after += step {
		time.Sleep(time.Until(from.Add(after)))
		if err = isEven(from.Add(after)); err == nil {
			return after
		}
	}
	t.Fatalf("time is up, and %v", err)
	return limit
}

// expectEvenRequests waits until the requests are even, within 30 s of the last
// server's return, and checks that they came fast enough since the roll began.
func expectEvenRequests(t *testing.T, count func(after, through time.Time) fleet.Load, began, returned time.Time) {
	t.Helper()
	isEven := func(at time.Time) error {
		if load := count(at.Add(-requestWindow), at); load.Total() == 0 || load.Skew() > fleet.Even {
			return fmt.Errorf("the requests of %v are at %v, skew %.2f", requestWindow, load, load.Skew())
		}
		return nil
	}
	// Only a window that lies wholly after the return counts.
	const limit = 30 * time.Second
	took := requestWindow + awaitEven(t, returned.Add(requestWindow), limit-requestWindow, isEven)
	// The load must also stay even.
	awaitEven(t, time.Now(), requestWindow, isEven)

	now := time.Now()
	rate := float64(count(began, now).Total()) / now.Sub(began).Seconds()
	if rate < leastRollRate {
		t.Errorf("the servers answered %.0f requests a second, want at least %d", rate, leastRollRate)
	}
	t.Logf("at %.0f a second, the requests of the last %v were even %v after the last return, and are now at %v",
		rate, requestWindow, rig.Round(took), count(now.Add(-requestWindow), now))
}
