package l4_test

import (
	"log/slog"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// closedPort is one on which no machine listens.
const closedPort = 9

// recordedLog keeps all that a balancer logs.
type recordedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *recordedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *recordedLog) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), words)
}

// newRecordedRig is newRig for a test that expects something in the log.
func newRecordedRig(t *testing.T, hook l4.Hook) (*rig, *recordedLog) {
	t.Helper()
	log := &recordedLog{}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log:\n%s", &log.text)
		}
	})
	r := newRig(t, l4.Options{Hook: hook, Logger: slog.New(slog.NewTextHandler(log, nil))})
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
