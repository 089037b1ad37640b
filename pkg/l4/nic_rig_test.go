package l4_test

import (
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// closedPort is one on which no machine listens.
const closedPort = 9

// recordedLog is the file that a balancer logs to.
type recordedLog struct{ path string }

func (l recordedLog) String() string {
	text, _ := os.ReadFile(l.path) // The test then misses what it looks for.
	return string(text)
}

func (l recordedLog) count(words string) int { return strings.Count(l.String(), words) }

// newRecordedRig is newRig for a test that expects something in the log.
func newRecordedRig(t *testing.T, hook l4.Hook) (*rig, recordedLog) {
	t.Helper()
	log := recordedLog{filepath.Join(t.TempDir(), "log")}
	file, err := os.Create(log.path)
	must(t, err)
	t.Cleanup(func() {
		must(t, file.Close())
		if t.Failed() {
			t.Logf("the log:\n%s", log)
		}
	})
	r := newRig(t, l4.Options{Hook: hook, Logger: slog.New(slog.NewTextHandler(file, nil))})
	r.holdVIPs(t)
	return r, log
}

// tc runs that program on the node.
func tc(t *testing.T, arguments string) string {
	t.Helper()
	if _, err := exec.LookPath("tc"); err != nil {
		labtest.Skip(t, "tc is not on PATH; install iproute2")
	}
	output, err := exec.Command("tc", strings.Fields(arguments)...).CombinedOutput()
	if err != nil {
		t.Fatalf("tc %s: %v: %s", arguments, err, output)
	}
	return string(output)
}

func nodeLink(t *testing.T, name string) netlink.Link {
	t.Helper()
	link, err := netlink.LinkByName(name)
	must(t, err)
	return link
}
