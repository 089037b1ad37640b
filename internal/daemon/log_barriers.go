package daemon

import (
	"log/slog"
	"slices"

	"github.com/lbd/lbd/internal/pool"
)

// logBarriers warns of each address that a backend has begun to shut out. Its state may not change then.
func logBarriers(log *slog.Logger, before, after pool.Backend) {
	for _, barrier := range after.Barriers {
		if !slices.ContainsFunc(before.Barriers, func(old pool.Barrier) bool { return old.Source == barrier.Source }) {
			log.Warn("a backend fails the probes from one of this node's addresses; admit that address in its firewall, and check the route back",
				"backend", after.Name, "address", after.Address, "from", pool.DescribeOrigin(barrier.Source), "reason", after.Reason)
		}
	}
}
