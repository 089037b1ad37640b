package l4_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// migrationLog counts the migrations that a Balancer reports.
type migrationLog struct{ failed, done atomic.Int32 }

func (l *migrationLog) Write(line []byte) (int, error) {
	switch {
	case bytes.Contains(line, []byte("cannot migrate the pinned maps")):
		l.failed.Add(1)
	case bytes.Contains(line, []byte("migrated the pinned maps")):
		l.done.Add(1)
	}
	return len(line), nil
}

func TestAFailedMigrationWaitsBeforeItsNextAttempt(t *testing.T) {
	var log migrationLog
	r := newRig(t, l4.Options{Hook: l4.HookTC, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	r.holdVIPs(t)
	s := service(l4.NAT, r.one)
	r.apply(t, s)
	c := r.client.reach(t, "one", l4.TCP, s.Listen[0])
	must(t, r.Close())
	r.opts.MaxFlows *= 2
	r.open(t)

	// A resize begins by removing this directory, which it cannot do to a mount point.
	staging := filepath.Join(r.opts.PinDir, "lbd-staging")
	must(t, os.Mkdir(staging, 0o700))
	must(t, unix.Mount("tmpfs", staging, "tmpfs", 0, ""))
	r.apply(t, s)
	r.apply(t, s)
	time.Sleep(1500 * time.Millisecond) // The upkeep runs each second.
	expectEqual(t, "failed attempts", log.failed.Load(), 1)

	must(t, unix.Unmount(staging, 0))
	eventually.True(t, patience, "a later attempt succeeds", func() bool { return log.done.Load() == 1 })
	expectAlive(t, c)
}
