package drain

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestUnreadableDrainRequestsStopTheStart(t *testing.T) {
	for text, want := range map[string]string{`{"version": 2}`: "has version 2", `{"version": 1, "requests": [`: "is damaged", `{}`: "is damaged"} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "drains.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(dir, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}
