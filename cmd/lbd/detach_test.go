package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// leave writes what an earlier lbd left in stateDir, and returns the file's path.
func (n *node) leave(record string) string {
	path := filepath.Join(n.stateDir, "pindir.json")
	if err := os.MkdirAll(n.stateDir, 0o750); err != nil {
		n.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(record), 0o600); err != nil {
		n.t.Fatal(err)
	}
	return path
}

func TestAChangedPinDirIsRefusedUntilDetach(t *testing.T) {
	t.Parallel()
	n, old := newNode(t, newBackend(t, "a")), t.TempDir()
	// Without privileges, the folder that would hold the pins stands for them.
	if err := os.Mkdir(filepath.Join(old, "lbd-v1"), 0o700); err != nil {
		t.Fatal(err)
	}
	n.leave(fmt.Sprintf(`{"version": 1, "pinDir": %q}`, old))
	for range 2 {
		expectExit(t, exitFailed, n.args("run"), "node.pinDir", old, "lbd detach")
	}
	expectExit(t, 0, n.args("detach"))
	n.start().dial("a")
}

func TestAChangedPinDirIsFineOnceTheOldOneIsEmpty(t *testing.T) {
	t.Parallel()
	n := newNode(t, newBackend(t, "a"))
	n.leave(fmt.Sprintf(`{"version": 1, "pinDir": %q}`, t.TempDir()))
	n.start().dial("a")
}

func TestAnUnreadablePinRecordIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	for record, want := range map[string]string{`{"version": 2, "pinDir": []}`: "version 2", `{"vers`: "damaged", `{"version": 1}`: "damaged"} {
		n := newNode(t, newBackend(t, "a"))
		path := n.leave(record)
		expectExit(t, exitFailed, n.args("run"), path, want)
		expectExit(t, exitFailed, n.args("detach"), path, want)
		if kept, _ := os.ReadFile(path); string(kept) != record {
			t.Errorf("%s became %s", record, kept)
		}
	}
}
