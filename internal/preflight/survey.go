package preflight

import (
	"cmp"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// Survey returns where on this host the L4 tier would attach and put its addresses for a config. It changes nothing.
func Survey(cfg *config.Config) (l4.Placement, error) {
	var services []l4.Service
	for _, s := range cfg.Services {
		service := l4.Service{Name: s.Name, Listen: s.Listen, Protocol: s.Protocol, Forward: s.Forward, VIP: s.VIP, Sources: s.Sources}
		for _, b := range cmp.Or(cfg.Pool(s.L4Pool()), &model.Pool{}).Backends {
			backend := l4.Backend{Address: b.Address}
			if !s.OnlyL7() {
				backend.Weight = b.Weight
			}
			service.Backends = append(service.Backends, backend)
		}
		services = append(services, service)
	}
	return l4.Survey(l4.Options{Hook: cfg.Node.Hook, Interfaces: cfg.Node.Interfaces, NATPorts: cfg.Node.NATPorts}, services)
}
