package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestTheMeterFollowsAuditLogs(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0).UTC() }
	line := func(second int, agent, verb, stage, id string, code int) string {
		return fmt.Sprintf(`{"kind":"Event","auditID":%q,"stage":"Response%s","verb":%q,"userAgent":%q,`+
			`"responseStatus":{"code":%d},"stageTimestamp":%q}`+"\n", id, stage, verb, agent, code, at(second).Format(time.RFC3339))
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "second")
	m := NewMeter(filepath.Join(dir, "never written"), path)
	log := line(1, userAgent, "get", "Complete", "a", 200) +
		line(1, "kubectl", "get", "Complete", "b", 200) +
		line(2, userAgent, "watch", "Started", "ends", 200) +
		line(3, userAgent, "watch", "Started", "lasts", 200) +
		line(3, userAgent, "watch", "Started", "refused", 429) +
		line(4, userAgent, "watch", "Complete", "ends", 200) +
		line(4, userAgent, "get", "Complete", "torn", 200)[:40]
	for _, content := range []string{log[:200], log, log + line(5, userAgent, "create", "Complete", "c", 201)} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := m.Update(); err != nil {
			t.Fatal(err)
		}
	}

	got := fmt.Sprint(m.Requests(at(0), at(5)), m.Requests(at(1), at(5)), m.Watches(at(1)), m.Watches(at(3)), m.Watches(time.Now()), m.WatchesEnded(at(3)))
	if want := "0/2 0/1 0/0 0/2 0/1 0/1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if server, ok := m.ServerOf("ends"); !ok || server != 1 {
		t.Errorf("the watch was on server %d (found: %v), want 1", server, ok)
	}
	if err := m.Gone(1); err != nil || m.Watches(time.Now()).Total() != 0 {
		t.Errorf("a server that is gone has the watches %v; error: %v", m.Watches(time.Now()), err)
	}
}
