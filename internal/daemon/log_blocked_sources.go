package daemon

import (
	"log/slog"
	"slices"

	"github.com/lbd/lbd/internal/pool"
)

// logBlockedSources warns of each address that a backend has begun to shut out.
// That needs its own line in the log, since the backend's state may stay the same.
func logBlockedSources(log *slog.Logger, before, after pool.Backend) {
	for _, blocked := range after.BlockedSources {
		if !slices.ContainsFunc(before.BlockedSources, func(old pool.BlockedSource) bool { return old.Source == blocked.Source }) {
			log.Warn("a backend fails the probes from one of this node's addresses; admit that address in its firewall, and check the route back",
				"backend", after.Name, "address", after.Address, "from", pool.DescribeSource(blocked.Source), "reason", after.Reason)
		}
	}
}
