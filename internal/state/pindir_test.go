package state

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/pkg/l4"
)

func TestThePinRecordHoldsANodeToItsDataPath(t *testing.T) {
	stateDir, first, second, alias := t.TempDir(), t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "alias")
	record, pins := NewPinRecord(stateDir), filepath.Join(first, "lbd-v1")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	claim := func(hook l4.Hook, pinDir string) error {
		return record.Claim(config.Node{Hook: hook, Dirs: config.Dirs{PinDir: pinDir}})
	}

	must(claim(l4.HookAuto, first))
	must(os.Mkdir(pins, 0o700))
	record.RemoveIfUnused()
	for _, hook := range []l4.Hook{l4.HookAuto, l4.HookUserspace} {
		if claim(hook, second) == nil {
			t.Errorf("hook %s may leave the data path behind", hook)
		}
	}
	must(os.Symlink(first, alias))
	must(claim(l4.HookAuto, alias))

	must(os.Remove(pins))
	must(claim(l4.HookAuto, second))
	if got, err := record.read(); got != second {
		t.Errorf("recorded %q, %v; want %s", got, err, second)
	}
	record.RemoveIfUnused()
	if left, _ := os.ReadDir(stateDir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
