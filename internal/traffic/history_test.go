package traffic

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

func TestOnlyRepeatedDatagramsWithoutAReplyAreSilence(t *testing.T) {
	// Each letter is half a second, in which a client sends, a backend replies, or nothing passes.
	for history, want := range map[string]bool{
		"sssss": true, "s.......s..": true, "ssss": false, "rs........": false, "rs........sr..": false, "sssssr": false,
	} {
		var activity Activity
		var counted l4.BackendStats
		now := time.Now()
		for _, step := range history {
			before := counted
			if step != '.' {
				counted.Packets++
			}
			if step == 'r' {
				counted.Replies++
			}
			now = now.Add(replyWait / 2)
			activity = activity.next(&before, &counted, now)
		}
		if activity.Silent(now) != want {
			t.Errorf("%s: silent is %v", history, !want)
		}
	}
}

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
}

func TestOnlyGrowingRepliesArePayload(t *testing.T) {
	seen := &History{}
	for i, step := range []struct {
		replies uint64
		want    time.Time
	}{{7, time.Time{}}, {7, time.Time{}}, {8, time.Unix(2, 0)}, {8, time.Unix(2, 0)}, {0, time.Unix(2, 0)}} {
		seen = seen.Next(l4.Stats{Backends: []l4.BackendStats{
			{Service: "busy", Address: loopback(1), Replies: step.replies},
			{Service: "idle", Address: loopback(1)},
		}}, l7.Stats{}, time.Unix(int64(i), 0))
		if got := seen.LastPayload(loopback(1)); !got.Equal(step.want) {
			t.Errorf("reading %d: last payload at %v, want %v", i, got, step.want)
		}
	}
}
