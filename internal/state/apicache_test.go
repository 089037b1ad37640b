package state

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lbd/lbd/internal/model"
)

func TestAPausedCacheIsSavedOnlyOnceResumed(t *testing.T) {
	stateDir := t.TempDir()
	cache := LoadAPICache(stateDir, discard)
	saved := func() string {
		cache.Save()
		text, _ := os.ReadFile(filepath.Join(stateDir, "kubernetes.json"))
		return string(text)
	}
	cache.SetEndpoints(model.Endpoints{}, []model.Endpoint{{Name: "a"}})
	cache.Pause()
	cache.SetEndpoints(model.Endpoints{}, []model.Endpoint{{Name: "b"}})
	paused := saved()
	cache.Resume()
	if resumed := saved(); paused == "" || paused == resumed {
		t.Errorf("the file held %q while paused, and %q afterwards", paused, resumed)
	}
}
