package eventually_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

// recorder keeps the message of a failure and lets the test go on.
type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Fatalf(format string, args ...any) { r.failure = fmt.Sprintf(format, args...) }

func TestAWaitEndsSoonAfterItsConditionHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		due := time.Now().Add(time.Second)
		took := eventually.True(t, time.Minute, "a second has passed", func() bool { return !time.Now().Before(due) })
		if took < time.Second || took > time.Second+10*time.Millisecond {
			t.Errorf("the wait took %v, want 1s and at most one pause", took)
		}
	})
}

func TestAWaitThatRunsOutFailsTheTest(t *testing.T) {
	for want, wait := range map[string]func(testing.TB){
		"timed out after 1s waiting until it starts": func(tb testing.TB) {
			eventually.True(tb, time.Second, "it starts", func() bool { return false })
		},
		"after 1s: refused": func(tb testing.TB) {
			eventually.Succeeds(tb, time.Second, func() error { return errors.New("refused") })
		},
		"waited 1s for \"ready\", but have:\ndown": func(tb testing.TB) {
			eventually.Contains(tb, time.Second, "ready", func() string { return "down" })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := &recorder{TB: t}
			if wait(r); r.failure != want {
				t.Errorf("the failure is %q, want %q", r.failure, want)
			}
		})
	}
}
