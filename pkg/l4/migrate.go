package l4

import "time"

// The wait after a failed migration doubles from the first of these up to the second.
const (
	firstMigrationWait   = 5 * time.Second
	longestMigrationWait = 5 * time.Minute
)

// migrationBackoff spaces the attempts at a migration that keeps failing, since each
// one disconnects the sync peers.
type migrationBackoff struct {
	wait  time.Duration
	until time.Time
}

func (m *migrationBackoff) extend() {
	m.wait = min(max(2*m.wait, firstMigrationWait), longestMigrationWait)
	m.until = time.Now().Add(m.wait)
}

// migrateIfDue is migrate, unless an attempt has failed too recently. The caller holds mu.
func (b *Balancer) migrateIfDue() {
	if !time.Now().Before(b.migrationBackoff.until) {
		b.migrate()
	}
}

// migrate brings the pinned maps to this build's layout and to MaxFlows. That waits until this
// Balancer's programs are attached and a predecessor has left, since a predecessor that resumes
// needs the maps as they were. The upkeep tries again after a failure. The caller holds mu.
func (b *Balancer) migrate() {
	if b.kernel == nil || !b.applied || b.writable() != nil || b.predecessorMayResume() || !b.kernel.maps.NeedsMigration() {
		return
	}
	// The peers' connections go by the table's slots.
	b.syncing.stop()
	lost, err := b.kernel.maps.Migrate()
	if err != nil {
		b.migrationBackoff.extend()
		b.opts.Logger.Warn("cannot migrate the pinned maps", "error", err, "retryIn", b.migrationBackoff.wait)
	}
	b.report("copy flows again", b.resumeSync())
	if lost > 0 {
		b.opts.Logger.Error("some connections found no place in the resized flow table; raise node.maxFlows", "lost", lost)
	} else if err == nil {
		b.opts.Logger.Info("migrated the pinned maps", "maxFlows", b.opts.MaxFlows)
	}
}
