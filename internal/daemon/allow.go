package daemon

import (
	"log/slog"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/model"
)

// logRemovedAllow warns of each service that had an allow list, and now admits every client
// without saying so. A service is recognised by its name, or by a listen address if it was renamed.
func logRemovedAllow(log *slog.Logger, before, after []model.Service) {
	names, listeners := map[string]bool{}, map[listener]bool{}
	for _, s := range before {
		if len(s.Allow) == 0 {
			continue
		}
		names[s.Name] = true
		for _, address := range s.Listen {
			listeners[listener{s.Protocol, address}] = true
		}
	}
	for _, s := range after {
		hadList := names[s.Name] || slices.ContainsFunc(s.Listen, func(address netip.AddrPort) bool { return listeners[listener{s.Protocol, address}] })
		if hadList && !s.StatesAllow() {
			log.Warn("a service has lost its allow list, and now admits every client; restore the list, or write `allow: any` if that is meant", "service", s.Name)
		}
	}
}
