package daemon

import (
	"log/slog"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// logChanges says what an operator should know of the step between snapshots.
func logChanges(log *slog.Logger, name string, before, after pool.Snapshot) {
	if !sameEffect(before, after) {
		logBackends(log.With("pool", name), before, after)
	}
	if was, is := conditionOf(before), conditionOf(after); was != is {
		switch {
		case is == failingOpen:
			log.Warn("no backend is ready; failing open", "pool", name)
		case is == replaced:
			log.Warn("no backend of this canary is ready; its routes' own pools take its requests", "pool", name)
		case is == exhausted:
			log.Error("no backend can take new work; connections are reset, and HTTP requests get 503", "pool", name)
		case is == serving && was != starting:
			log.Info("a backend is ready again", "pool", name)
		}
	}
}

func logBackends(log *slog.Logger, before, after pool.Snapshot) {
	known := make(map[netip.AddrPort]pool.Backend, len(before.Backends))
	for _, b := range before.Backends {
		known[b.Address] = b
	}
	for _, b := range after.Backends {
		was := known[b.Address]
		delete(known, b.Address)
		if b.State != was.State {
			log.Info("backend is "+string(b.State), "backend", b.Name, "address", b.Address, "reason", b.Reason)
		}
		logBlockedSources(log, was, b)
		if b.Expired && !was.Expired {
			log.Warn("drainTimeout has passed; resetting any connections", "backend", b.Name, "address", b.Address)
		}
	}
	for _, b := range known {
		log.Info("backend has left", "backend", b.Name, "address", b.Address)
	}
}

// condition sums up a pool.
type condition int

const (
	serving  condition = iota
	starting           // or removed from the config
	replaced           // by the pools that it is a canary for
	failingOpen
	exhausted
)

func conditionOf(s pool.Snapshot) condition {
	switch {
	case slices.ContainsFunc(s.Backends, func(b pool.Backend) bool { return b.State == pool.Ready }):
		return serving
	case !slices.ContainsFunc(s.Backends, func(b pool.Backend) bool { return !b.Removed }) || !s.Probed():
		return starting
	case s.Optional:
		return replaced
	case s.FailOpen:
		return failingOpen
	default:
		return exhausted
	}
}

// logIngresses tells of the pools that changed, and of new problems. A pool that
// arrives well gets no line, since thousands may at once.
func logIngresses(log *slog.Logger, before, after ingressPlan) {
	for _, g := range after.groups.list {
		if old := before.groups.byName[g.config.Name]; old != nil && old != g {
			logChanges(log, g.config.Name, old.snapshot, g.snapshot)
		}
	}
	known := make(map[model.Problem]bool, len(before.problems))
	for _, p := range before.problems {
		known[p] = true
	}
	for _, p := range after.problems {
		if !known[p] {
			log.Warn("an object has a problem", "kind", p.Object.Kind, "object", p.Object.String(), "reason", p.Reason, "error", p.Message)
		}
	}
}
