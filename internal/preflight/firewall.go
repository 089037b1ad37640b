// Package preflight checks a config against this host without changing anything. A start, a
// reload, a handover and `lbd doctor` all use it.
package preflight

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/firewall"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/pkg/l4"
)

// AllowAdvice tells the user how to add an allow key to a service that bypasses the firewall.
const AllowAdvice = `give the service its clients' networks, as in "allow: [10.1.0.0/16]", or write "allow: any" to admit every client`

// Bypass is a listen address that the node's firewall restricts, and whose service has no allow list. The data path
// takes packets before the firewall sees them, so lbd would admit clients that the firewall is meant to block.
type Bypass struct {
	Service string
	model.Listener
	firewall.Restriction
	// Refused is true if the bypass would make a start, a reload or a handover fail. That is so if this node has not
	// served the listener before, and the firewall drops by default or has a rule for the port.
	Refused bool
}

// String describes the firewall's restriction, and says that lbd bypasses it.
func (b Bypass) String() string {
	var does string
	switch b.Kind {
	case firewall.DropsByDefault:
		does = "drops by default"
	case firewall.NamesPort:
		does = fmt.Sprintf("has a rule for port %d", b.Address.Port())
	default:
		does = "drops some clients"
	}
	return fmt.Sprintf("the node's firewall %s (%s), but lbd takes packets for %s %v before the firewall sees them", does, b.Chain, b.Protocol, b.Address)
}

// Bypasses returns at most one bypass for each service: the first that would be refused, or
// else the one of the greatest [firewall.Kind]. It changes nothing.
func Bypasses(cfg *config.Config) ([]Bypass, error) {
	return findBypasses(cfg, withoutAllow(cfg), state.LoadServed(cfg.Node.Dirs, slog.New(slog.DiscardHandler)))
}

// withoutAllow returns the services that the kernel forwards and that have no allow key.
func withoutAllow(cfg *config.Config) []model.Service {
	return slices.DeleteFunc(slices.Clone(cfg.Services), func(s model.Service) bool {
		return s.StatesAllow() || len(state.ForwardedListeners(cfg.Node.Hook, s)) == 0
	})
}

// readFirewall reads the node's firewall as it applies to the interfaces that lbd would attach to.
func readFirewall(cfg *config.Config) (*firewall.Firewall, error) {
	placement, err := Survey(cfg)
	if err != nil {
		return nil, err
	}
	return firewall.Read(placement.Interfaces)
}

// findBypasses is [Bypasses] for the given services. It does not read the firewall if there are no services.
func findBypasses(cfg *config.Config, services []model.Service, served *state.Served) (bypasses []Bypass, err error) {
	if len(services) == 0 {
		return nil, nil
	}
	rules, err := readFirewall(cfg)
	if err != nil {
		return nil, err
	}
	for _, s := range services {
		var worst Bypass
		for _, l := range state.ForwardedListeners(cfg.Node.Hook, s) {
			b := Bypass{Service: s.Name, Listener: l, Restriction: rules.Restriction(l.Address, l.Protocol == l4.UDP)}
			b.Refused = b.Kind >= firewall.DropsByDefault && !served.MayHaveServed(l)
			if b.Refused || b.Kind > worst.Kind {
				worst = b
			}
			if b.Refused {
				break
			}
		}
		if worst.Kind != firewall.Open {
			bypasses = append(bypasses, worst)
		}
	}
	return bypasses, nil
}

// ClosedListeners returns those of the listeners that the node's firewall closes to every client, each with the name of the
// chain that does so. That stops only the connections that lbd proxies.
func ClosedListeners(cfg *config.Config, listeners []model.Listener) (map[model.Listener]string, error) {
	rules, err := readFirewall(cfg)
	if err != nil {
		return nil, err
	}
	closed := map[model.Listener]string{}
	for _, l := range listeners {
		if chain := rules.Closed(l.Address, l.Protocol == l4.UDP); chain != "" {
			closed[l] = chain
		}
	}
	return closed, nil
}

// CheckFirewall refuses a config in which a new service would let in the clients that the firewall shuts out. A
// service is new if it has a listener that is not in served, the record of what this node has served before. If the
// firewall cannot be read, CheckFirewall refuses every new service that has no allow key.
func CheckFirewall(cfg *config.Config, served *state.Served) error {
	added := slices.DeleteFunc(withoutAllow(cfg), func(s model.Service) bool {
		return !slices.ContainsFunc(state.ForwardedListeners(cfg.Node.Hook, s), func(l model.Listener) bool { return !served.MayHaveServed(l) })
	})
	bypasses, err := findBypasses(cfg, added, served)
	var refusals []error
	if err != nil {
		for _, s := range added {
			refusals = append(refusals, fmt.Errorf("service %s needs allow: lbd takes its packets before the node's firewall sees them, and cannot tell what that would do (%w); %s", s.Name, err, AllowAdvice))
		}
	}
	for _, b := range bypasses {
		if b.Refused {
			refusals = append(refusals, fmt.Errorf("service %s needs allow: %v; %s", b.Service, b, AllowAdvice))
		}
	}
	return errors.Join(refusals...)
}
