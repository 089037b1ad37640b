package l4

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
	b.report("migrate the pinned maps", err)
	b.report("copy flows again", b.resumeSync())
	if lost > 0 {
		b.opts.Logger.Error("some connections found no place in the resized flow table; raise node.maxFlows", "lost", lost)
	} else if err == nil {
		b.opts.Logger.Info("migrated the pinned maps", "maxFlows", b.opts.MaxFlows)
	}
}
