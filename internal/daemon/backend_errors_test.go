package daemon

import (
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

func TestOnlyRepeatedDatagramsWithoutAReplyAreSilence(t *testing.T) {
	// Each letter is half a second, in which a client sends, a backend replies, or nothing passes.
	for history, want := range map[string]bool{
		"sssss": true, "s.......s..": true, "ssss": false, "rs........": false, "rs........sr..": false, "sssssr": false,
	} {
		var errs backendErrors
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
			errs = errs.next(before, counted, now)
		}
		if errs.silent(now) != want {
			t.Errorf("%s: silent is %v", history, !want)
		}
	}
}
