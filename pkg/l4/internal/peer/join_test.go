package peer

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/maps"
)

func TestJoined(t *testing.T) {
	const second = time.Second
	// slowPeer takes that long over each frame of its first round.
	slowPeer := func(frames int, each time.Duration) *fakeTable {
		table := newTable(1, frames*maxRecords).fill(0, frames*maxRecords)
		table.beforeScan = func() error {
			time.Sleep(each / 2)
			return nil
		}
		return table
	}
	for _, c := range []struct {
		name string
		// peer is opened after late, if at all.
		peer  *fakeTable
		late  time.Duration
		store func() func([]maps.Record) error
		want  time.Duration
		whole bool
	}{
		{name: "present", peer: slowPeer(1, 0), want: 0, whole: true},
		{name: "absent", want: 5 * second},
		{name: "late, with a long round", peer: slowPeer(4, second), late: 4*second - changeInterval, want: 8 * second, whole: true},
		{name: "trickling", peer: slowPeer(32, 2*second), want: time.Minute},
		{name: "stalled", peer: slowPeer(2, 0), store: func() func([]maps.Record) error { return slowStore(20 * second) }, want: 5 * second},
		{name: "breaking off", peer: slowPeer(4, 1002*time.Millisecond), want: 6012 * time.Millisecond, store: func() func([]maps.Record) error {
			return func(records []maps.Record) error {
				if slotOf(records[0]) > 0 {
					return errors.New("broken")
				}
				return nil
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lan, table, start := newNetwork(t), newTable(2, 64), time.Now()
				if c.store != nil {
					table.beforeStore = c.store()
				}
				if c.peer != nil && c.late == 0 {
					lan.open(c.peer)
				}
				n := lan.open(table, 1, 2)
				if c.late > 0 {
					time.Sleep(c.late)
					lan.open(c.peer)
				}

				eventually.True(t, patience, "it has joined", n.Joined)
				within(t, "joining took", time.Since(start), c.want, c.want+2*joinPoll)
				if warned := n.log.count("going on without") == 1; n.peer().Complete != c.whole || warned == c.whole {
					t.Errorf("warned: %v, %+v", warned, n.peer())
				}
				n.SetPeers(peers(addressOf(3)))
				time.Sleep(second)
				if !n.Joined() {
					t.Error("a new peer undid it")
				}
			})
		})
	}
}

func TestANodeWithoutOtherPeersHasJoinedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if n := newNetwork(t).open(newTable(1, 64), 1); !n.Joined() || len(n.Peers()) != 0 {
			t.Errorf("%+v", n.Peers())
		}
	})
}
