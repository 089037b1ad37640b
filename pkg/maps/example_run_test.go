package maps_test

import (
	"os"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

// An example cannot skip, so the one that needs root runs from here.
func TestTheExampleRunsAndLeavesNothing(t *testing.T) {
	l := labtest.New(t)
	l.Connect(l.Current("node"), "eth0", l.Host("peer"), "eth0")
	if err := l.Err(); err != nil {
		t.Fatal(err)
	}
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)

	Example()
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		t.Errorf("left %v (%v)", left, err)
	}
}
