package daemon

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/firewall"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// StateAllow is the next step for a service that bypasses the firewall.
const StateAllow = `give the service its clients' networks, as in "allow: [10.1.0.0/16]", or write "allow: any" to admit every client`

// Bypass is a listen address that the node's firewall restricts, of a service without allow.
type Bypass struct {
	Service  string
	Protocol l4.Protocol
	Address  netip.AddrPort
	firewall.Restriction
	// Refused is set if a start, a reload or a handover would fail over it.
	Refused bool
}

// String says what the firewall does, and what lbd does about that.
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
	return findBypasses(cfg, unguarded(cfg), loadServed(cfg.Node.Dirs))
}

// unguarded returns the services that would let every client past a firewall, without saying so.
func unguarded(cfg *config.Config) []model.Service {
	return slices.DeleteFunc(slices.Clone(cfg.Services), func(s model.Service) bool {
		return s.StatesAllow() || len(forwardedListeners(cfg.Node, s)) == 0
	})
}

// findBypasses reads the firewall only if there are services to judge.
func findBypasses(cfg *config.Config, services []model.Service, served *servedRecord) (bypasses []Bypass, err error) {
	if len(services) == 0 {
		return nil, nil
	}
	placement, err := Survey(cfg)
	if err != nil {
		return nil, err
	}
	rules, err := firewall.Read(placement.Interfaces)
	if err != nil {
		return nil, err
	}
	for _, s := range services {
		var worst Bypass
		for _, l := range forwardedListeners(cfg.Node, s) {
			b := Bypass{Service: s.Name, Protocol: l.Protocol, Address: l.Address, Restriction: rules.Restriction(l.Address, l.Protocol == l4.UDP)}
			b.Refused = b.Kind >= firewall.DropsByDefault && !served.mayHaveServed(l)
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

// checkFirewall refuses a config in which a new service would let in the clients that the
// firewall shuts out. If the firewall cannot be read, it takes that to be so.
func checkFirewall(cfg *config.Config, served *servedRecord) error {
	added := slices.DeleteFunc(unguarded(cfg), func(s model.Service) bool {
		return !slices.ContainsFunc(forwardedListeners(cfg.Node, s), func(l listener) bool { return !served.mayHaveServed(l) })
	})
	bypasses, err := findBypasses(cfg, added, served)
	var refusals []error
	if err != nil {
		for _, s := range added {
			refusals = append(refusals, fmt.Errorf("service %s needs allow: lbd takes its packets before the node's firewall sees them, and cannot tell what that would do (%w); %s", s.Name, err, StateAllow))
		}
	}
	for _, b := range bypasses {
		if b.Refused {
			refusals = append(refusals, fmt.Errorf("service %s needs allow: %v; %s", b.Service, b, StateAllow))
		}
	}
	return errors.Join(refusals...)
}
